package definitions

import (
	"cmp"
	"encoding/base64"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// The readers take an entry's names from the caller, since a URL may hold them. They leave their
// mistakes in the object's Err.

// ReadUser reads a password or its hash, and tags. What is left out stays as in existing, which may be nil.
func ReadUser(o *jsondoc.Object, name string, existing *topology.User) topology.PutUser {
	existing = cmp.Or(existing, &topology.User{})
	c := topology.PutUser{User: topology.User{Name: name, Tags: o.Tags("tags", existing.Tags)}}
	plain, hashed := o.Text("password", ""), readHash(o)
	switch {
	case len(hashed.Hash) > 0 && plain != "" && !hashed.Matches(plain):
		o.Fail("password", "differs from password_hash: keep one")
	case len(hashed.Hash) > 0 || plain == "" && (o.Has("password") || o.Has("password_hash")):
		c.User.Password = hashed
	case plain == "":
		c.KeepPassword = true
	case existing.Password.Matches(plain):
		c.User.Password = existing.Password // A fresh salt would count as a change.
	default:
		c.User.Password = topology.HashPassword(plain)
	}
	return c
}

func readHash(o *jsondoc.Object) topology.Password {
	hash, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(o.Text("password_hash", "")), "="))
	if err != nil {
		o.Fail("password_hash", `is not base64: give a plain one as "password"`)
	}
	named := o.Word("hashing_algorithm", "")
	algorithm, err := topology.ParseHashAlgorithm(named)
	if err != nil {
		o.Fail("hashing_algorithm", "is %.64q, expected %s, %s or %s", named, topology.SHA256, topology.SHA512, topology.MD5)
	}
	if named == "" {
		algorithm = topology.AlgorithmOf(hash)
	}
	return topology.Password{Hash: hash, Algorithm: algorithm}
}

// ReadVHost reads a description, tags, a default queue type and protection, each from the entry or its metadata.
// What is left out stays as in existing, which may be nil.
func ReadVHost(o *jsondoc.Object, name string, existing *topology.VHost) topology.PutVHost {
	existing = cmp.Or(existing, &topology.VHost{})
	metadata := o.Object("metadata")
	v := topology.VHost{
		Name:             name,
		Description:      o.Name("description", metadata.Name("description", existing.Description)),
		Tags:             o.Tags("tags", metadata.Tags("tags", existing.Tags)),
		DefaultQueueType: queueType(o.Word("default_queue_type", metadata.Word("default_queue_type", existing.DefaultQueueType))),
		Protected:        o.Bool("protected_from_deletion", metadata.Bool("protected_from_deletion", existing.Protected)),
	}
	if existing.DefaultQueueType == "" && v.DefaultQueueType == classic {
		v.DefaultQueueType = ""
	}
	return topology.PutVHost{VHost: v}
}

const (
	typeArgument = "x-queue-type"
	classic      = "classic"
	quorum       = "quorum"
	stream       = "stream"
)

// queueType knows the spellings that RabbitMQ's versions have exported.
func queueType(word string) string {
	if word == "undefined" {
		return ""
	}
	return strings.TrimSuffix(strings.TrimPrefix(word, "rabbit_"), "_queue")
}

// ReadPermission reads the three expressions. One that is left out allows nothing.
func ReadPermission(o *jsondoc.Object, user, vhost string) topology.SetPermission {
	return topology.SetPermission{Permission: topology.Permission{
		User: user, VHost: vhost, Configure: o.Text("configure", ""), Write: o.Text("write", ""), Read: o.Text("read", ""),
	}}
}

// ReadTopicPermission reads an exchange and two expressions.
func ReadTopicPermission(o *jsondoc.Object, user, vhost string) topology.SetTopicPermission {
	o.Require("exchange")
	return topology.SetTopicPermission{Permission: topology.TopicPermission{
		User: user, VHost: vhost, Exchange: o.Name("exchange", ""), Write: o.Text("write", ""), Read: o.Text("read", ""),
	}}
}

// ReadPolicy reads a pattern, a definition, a priority and what they apply to.
func ReadPolicy(o *jsondoc.Object, vhost, name string, operator bool) topology.PutPolicy {
	o.Require("pattern", "definition")
	return topology.PutPolicy{Policy: topology.Policy{
		VHost: vhost, Name: name, Operator: operator, Pattern: o.Text("pattern", ""), ApplyTo: o.Word("apply-to", ""),
		Priority: o.Int("priority", 0), Definition: readSettings(o, "definition"),
	}}
}

// ReadQueue reads flags, arguments and a type. A queue is durable unless it says otherwise.
func ReadQueue(o *jsondoc.Object, vhost, name string) topology.DeclareQueue {
	arguments := readSettings(o, "arguments")
	kind := queueType(o.Word("type", ""))
	if argument, ok := arguments[typeArgument].(string); ok {
		delete(arguments, typeArgument)
		if argument = queueType(strings.ToLower(strings.TrimSpace(argument))); argument != "" && kind != "" && argument != kind {
			o.Fail("type", "is %.64q, but the argument %s is %.64q: keep one", kind, typeArgument, argument)
		}
		kind = cmp.Or(argument, kind)
	}
	if kind != "" {
		if arguments == nil {
			arguments = amqp.Table{}
		}
		arguments[typeArgument] = kind
	}
	return topology.DeclareQueue{
		VHost: vhost, Name: name, Durable: o.Bool("durable", true), AutoDelete: o.Bool("auto_delete", false), Arguments: arguments,
	}
}

// ReadExchange reads a type, flags and arguments. An exchange is direct and durable unless it says otherwise.
func ReadExchange(o *jsondoc.Object, vhost, name string) topology.DeclareExchange {
	return topology.DeclareExchange{Exchange: topology.Exchange{
		VHost: vhost, Name: name, Type: o.Word("type", "direct"), Durable: o.Bool("durable", true),
		AutoDelete: o.Bool("auto_delete", false), Internal: o.Bool("internal", false), Arguments: readSettings(o, "arguments"),
	}}
}

// readSettings is Table for the arguments of a queue or exchange, or a policy's definition. Where
// a setting can only be a number or a truth value, it may stand in quotes. A null is no setting.
func readSettings(o *jsondoc.Object, field string) amqp.Table {
	settings := o.Table(field)
	for key, value := range settings {
		if value == nil {
			delete(settings, key)
		}
		if n, ok := jsondoc.WholeNumber(value); ok && topology.TakesNumber(key) {
			settings[key] = n
		}
		if word, ok := value.(string); ok && key == "x-single-active-consumer" {
			if truth, err := strconv.ParseBool(word); err == nil {
				settings[key] = truth
			}
		}
	}
	return settings
}
