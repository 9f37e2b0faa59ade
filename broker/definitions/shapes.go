package definitions

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"

	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// The shapes are RabbitMQ's. None has a null in it, which some tools cannot read.

// User is a user as JSON.
type User struct {
	Name             text.Name       `json:"name"`
	PasswordHash     string          `json:"password_hash"`
	HashingAlgorithm string          `json:"hashing_algorithm"`
	Tags             []text.Name     `json:"tags"`
	Limits           topology.Limits `json:"limits"`
}

// ShowUser includes the password's hash, so it is for administrators only.
func ShowUser(u *topology.User) User {
	limits := topology.Limits{}
	maps.Copy(limits, u.Limits)
	return User{text.Name(u.Name), base64.StdEncoding.EncodeToString(u.Password.Hash), u.Password.Algorithm.String(), names(u.Tags), limits}
}

// VHost is a vhost as JSON.
type VHost struct {
	Name        text.Name     `json:"name"`
	Description text.Name     `json:"description"`
	Tags        []text.Name   `json:"tags"`
	Metadata    VHostMetadata `json:"metadata"`
}

// VHostMetadata repeats two fields of VHost, as RabbitMQ does.
type VHostMetadata struct {
	Description      text.Name   `json:"description"`
	Tags             []text.Name `json:"tags"`
	DefaultQueueType string      `json:"default_queue_type"`
	Protected        bool        `json:"protected_from_deletion,omitempty"`
}

// ShowVHost converts a vhost.
func ShowVHost(v *topology.VHost) VHost {
	metadata := VHostMetadata{text.Name(v.Description), names(v.Tags), cmp.Or(v.DefaultQueueType, classic), v.Protected}
	return VHost{text.Name(v.Name), metadata.Description, metadata.Tags, metadata}
}

// Permission is a permission as JSON.
type Permission struct {
	User      text.Name `json:"user"`
	VHost     text.Name `json:"vhost"`
	Configure string    `json:"configure"`
	Write     string    `json:"write"`
	Read      string    `json:"read"`
}

// ShowPermission converts a permission.
func ShowPermission(p topology.Permission) Permission {
	return Permission{text.Name(p.User), text.Name(p.VHost), p.Configure, p.Write, p.Read}
}

// TopicPermission is a topic permission as JSON.
type TopicPermission struct {
	User     text.Name `json:"user"`
	VHost    text.Name `json:"vhost"`
	Exchange text.Name `json:"exchange"`
	Write    string    `json:"write"`
	Read     string    `json:"read"`
}

// ShowTopicPermission converts a topic permission.
func ShowTopicPermission(p topology.TopicPermission) TopicPermission {
	return TopicPermission{text.Name(p.User), text.Name(p.VHost), text.Name(p.Exchange), p.Write, p.Read}
}

// Policy is a policy or an operator policy as JSON.
type Policy struct {
	VHost      text.Name      `json:"vhost,omitempty"`
	Name       text.Name      `json:"name,omitempty"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Definition map[string]any `json:"definition"`
	Priority   int64          `json:"priority"`
}

// ShowPolicy converts a policy.
func ShowPolicy(p topology.Policy) Policy {
	return Policy{text.Name(p.VHost), text.Name(p.Name), p.Pattern, p.ApplyTo, jsondoc.FromTable(p.Definition), p.Priority}
}

// GlobalParameter is a global parameter as JSON.
type GlobalParameter struct {
	Name  text.Name       `json:"name"`
	Value json.RawMessage `json:"value"`
}

// ShowGlobalParameter converts a global parameter.
func ShowGlobalParameter(p topology.GlobalParameter) GlobalParameter {
	return GlobalParameter{text.Name(p.Name), json.RawMessage(p.Value)}
}

func names(list []string) []text.Name {
	return each(list, func(s string) text.Name { return text.Name(s) })
}

// each never returns nil.
func each[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, element := range from {
		to[i] = convert(element)
	}
	return to
}
