package event

import (
	"net/netip"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Event is something that somebody, or the broker itself, did.
type Event struct {
	Kind  Kind
	Actor Actor
	VHost string
	Name  string // of the object; a binding goes by its destination
	Count uint64 // of messages, if any were affected
	// Details have the names of RabbitMQ's headers. They never hold a secret.
	Details amqp.Table
	// Routine marks what applications do all day. It feeds the event exchange, and is not kept.
	Routine bool
}

// Actor is who acted. It is zero for the broker itself.
type Actor struct {
	User     string
	Address  netip.AddrPort
	Protocol string
}

// Kind says what happened. Where RabbitMQ has the event, this is its routing key.
type Kind string

// The kinds of events. They are stored, and users' programs match them.
const (
	ConnectionOpened       Kind = "connection.created"
	ConnectionClosed       Kind = "connection.closed"
	ConnectionsForced      Kind = "connection.forced"
	ChannelOpened          Kind = "channel.created"
	ChannelClosed          Kind = "channel.closed"
	ConsumerCreated        Kind = "consumer.created"
	ConsumerDeleted        Kind = "consumer.deleted"
	ConsumerTimedOut       Kind = "consumer.timed_out"
	ExchangeDeclared       Kind = "exchange.created"
	ExchangeDeleted        Kind = "exchange.deleted"
	BindingCreated         Kind = "binding.created"
	BindingDeleted         Kind = "binding.deleted"
	QueueDeclared          Kind = "queue.created"
	QueueDeleted           Kind = "queue.deleted"
	QueuePurged            Kind = "queue.purged"
	QueuePaused            Kind = "queue.paused"
	QueueResumed           Kind = "queue.resumed"
	QueueProtected         Kind = "queue.protected"
	QueueUnprotected       Kind = "queue.unprotected"
	LossAccepted           Kind = "queue.loss.accepted"
	MessagesRemoved        Kind = "messages.removed"
	MessagesReplayed       Kind = "messages.replayed"
	VHostCreated           Kind = "vhost.created"
	VHostChanged           Kind = "vhost.changed"
	VHostDeleted           Kind = "vhost.deleted"
	VHostLimitSet          Kind = "vhost.limits.set"
	VHostLimitCleared      Kind = "vhost.limits.cleared"
	PolicySet              Kind = "policy.set"
	PolicyCleared          Kind = "policy.cleared"
	ParameterSet           Kind = "parameter.set"
	ParameterCleared       Kind = "parameter.cleared"
	DefinitionsImported    Kind = "definitions.imported"
	UserCreated            Kind = "user.created"
	UserDeleted            Kind = "user.deleted"
	PasswordChanged        Kind = "user.password.changed"
	PasswordCleared        Kind = "user.password.cleared"
	PasswordRetired        Kind = "user.password.retired"
	TagsSet                Kind = "user.tags.set"
	UserLimitSet           Kind = "user.limits.set"
	UserLimitCleared       Kind = "user.limits.cleared"
	LoginSucceeded         Kind = "user.authentication.success"
	LoginFailed            Kind = "user.authentication.failure"
	PermissionSet          Kind = "permission.created"
	PermissionCleared      Kind = "permission.deleted"
	TopicPermissionSet     Kind = "topic.permission.created"
	TopicPermissionCleared Kind = "topic.permission.deleted"
	AlarmSet               Kind = "alarm.set"
	AlarmCleared           Kind = "alarm.cleared"
	NodeUp                 Kind = "node.up"
	NodeDown               Kind = "node.down"
	NodeStopping           Kind = "node.stopping"
	NodeDrained            Kind = "node.drained"
	NodeResumed            Kind = "node.resumed"
	NodeLeaving            Kind = "node.leaving"
	NodeRemoved            Kind = "node.removed"
)

// Within reports whether the kind is this one, or begins with these words.
func (k Kind) Within(words string) bool {
	rest, begins := strings.CutPrefix(string(k), words)
	return begins && (rest == "" || rest[0] == '.')
}
