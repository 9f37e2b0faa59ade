package topology

import (
	"cmp"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Bounds on what an operator stores, because every node keeps it in memory. More is refused with 406.
const (
	MaxNameBytes        = amqp.MaxShortString // of a vhost, a user, a policy, a parameter or a tag
	MaxTags             = 64
	MaxDescriptionBytes = 4 << 10
	MaxParameterBytes   = 32 << 10
)

// VHost is a namespace for exchanges, queues, policies and permissions.
type VHost struct {
	Name        string
	Description string
	Tags        []string
	// DefaultQueueType is classic, quorum, stream, or empty, which amounts to classic.
	DefaultQueueType string
	Limits           Limits
	// Protected keeps it from being deleted.
	Protected bool
	// Created tells the vhost from an earlier one of the same name.
	Created ids.Version
}

// User is who may log in.
type User struct {
	Name     string
	Password Password
	// OldPassword also logs the user in, while clients move to the new one. It is mostly zero.
	OldPassword Password
	Tags        []string
	Limits      Limits
	// Created tells the user from an earlier one of the same name.
	Created ids.Version
}

// Limits holds the bounds that are set, by name. Zero allows nothing.
type Limits map[string]int64

// The names of limits.
const (
	MaxConnections = "max-connections" // of a vhost or a user
	MaxQueues      = "max-queues"      // of a vhost
	MaxBytes       = "max-bytes"       // of a vhost's messages
	MaxChannels    = "max-channels"    // of a user
)

// GlobalParameter is a value that the cluster keeps for its operators.
type GlobalParameter struct {
	Name  string
	Value string // JSON
}

// ClusterNameParameter is the global parameter that holds the cluster's name.
const ClusterNameParameter = "cluster_name"

// GuestName is the name and the password of the user that a new cluster has.
const GuestName = "guest"

// AdministratorTag gives a user every right in the HTTP API.
const AdministratorTag = "administrator"

// Guest returns the user that a new cluster has. Its salt is fixed, since all tables must start equal.
func Guest() User {
	return User{Name: GuestName, Password: hashPassword(GuestName, make([]byte, saltBytes), SHA256), Tags: []string{AdministratorTag}}
}

// HasTag reports whether the user has the tag.
func (u *User) HasTag(tag string) bool { return slices.Contains(u.Tags, tag) }

// Check refuses a user that cannot be stored.
func (u *User) Check() error {
	return cmp.Or(checkName("name", u.Name), checkTags(u.Tags), u.Password.check(), u.OldPassword.check())
}

// Check refuses a vhost that cannot be stored.
func (v *VHost) Check() error {
	if t := v.DefaultQueueType; t != "" && t != classic && t != quorum && t != StreamType {
		return invalid("default_queue_type %q is not supported, expected classic, quorum or stream", t)
	}
	return cmp.Or(checkName("name", v.Name), checkTags(v.Tags), checkSize("description", v.Description, MaxDescriptionBytes))
}

// IsFullAt reports whether so many bytes of messages reach the vhost's limit, if it has one.
func (v *VHost) IsFullAt(bytes uint64) bool {
	most, limited := v.Limits[MaxBytes]
	return limited && bytes >= uint64(most)
}

// WithDefaultType fills in the vhost's queue type. As in RabbitMQ, a queue that could not have
// that type there stays classic.
func (v *VHost) WithDefaultType(d DeclareQueue) DeclareQueue {
	if _, typed := d.Arguments[queueTypeArgument]; typed || cmp.Or(v.DefaultQueueType, classic) == classic || !d.IsDurable() || d.AutoDelete {
		return d
	}
	arguments := amqp.Table{queueTypeArgument: v.DefaultQueueType}
	maps.Copy(arguments, d.Arguments)
	d.Arguments = arguments
	return d
}

// Check refuses a parameter whose name or value is too long.
func (p *GlobalParameter) Check() error {
	return cmp.Or(checkName("name", p.Name), checkSize("value", p.Value, MaxParameterBytes))
}

func checkTags(tags []string) error {
	if len(tags) > MaxTags {
		return invalid("tags has %d elements, expected at most %d", len(tags), MaxTags)
	}
	for _, tag := range tags {
		if err := checkName("a tag", tag); err != nil {
			return err
		}
	}
	return nil
}

func checkName(field, name string) error {
	if name == "" {
		return invalid("%s is empty", field)
	}
	return checkSize(field, name, MaxNameBytes)
}

func checkSize(field, text string, most int) error {
	if len(text) > most {
		return invalid("%s has %d bytes, expected at most %d", field, len(text), most)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.Invalid, format, args...)
}
