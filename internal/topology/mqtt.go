package topology

import (
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// MQTT needs two types of queue that no client can declare. Both need the second format level.
const (
	// RelayType is that of an exclusive queue which stores nothing, and has no group: a message goes straight to its owner.
	RelayType = "rabbit_mqtt_qos0_queue"
	// StoreType is that of a queue which keeps the latest message of each routing key. Nothing is routed to it or consumed from it.
	StoreType = "mqtt_store"
)

// The names of a vhost's stores.
const (
	RetainedStore = "amq.mqtt.retained"
	SessionStore  = "amq.mqtt.sessions"
)

// WillPrefix begins the name of a queue in which a client's will waits out its delay.
const WillPrefix = "mqtt-will-"

// A store refuses a new key beyond these. Every replica keeps the keys in memory, and the bodies on disk.
const (
	MaxStoredKeys  = 250_000
	MaxStoredBytes = 1 << 30
)

// RelayArguments are those of every relay. There may be very many, so the table keeps them once.
var RelayArguments = amqp.Table{queueTypeArgument: RelayType}

// IsStore reports whether the queue is one.
func (q *Queue) IsStore() bool { return q.Behaviour.Settings.Store }

// Lasts reports whether definitions and backups have the queue. The store of sessions names messages as only this cluster knows them.
func (q *Queue) Lasts() bool { return !q.Exclusive() && q.Name != SessionStore }

// DeclareStore is the change that makes one.
func DeclareStore(vhost, name string) DeclareQueue {
	return DeclareQueue{VHost: vhost, Name: name, Durable: true, Arguments: amqp.Table{queueTypeArgument: StoreType}}
}

// IsMQTTType reports whether arguments ask for one of those types.
func IsMQTTType(arguments amqp.Table) bool {
	return queueType(arguments) == RelayType || queueType(arguments) == StoreType
}

// suitsMQTTType reports whether the queue is of one of those types, and may be.
func (q *Queue) suitsMQTTType() bool {
	return len(q.Arguments) == 1 && (queueType(q.Arguments) == RelayType && q.Exclusive() ||
		queueType(q.Arguments) == StoreType && (q.Name == RetainedStore || q.Name == SessionStore) && q.Durable && !q.AutoDelete)
}

// mqttBehaviour takes only the number of replicas from a policy. One for all queues must not expire retained messages.
func (q *Queue) mqttBehaviour() Behaviour {
	if queueType(q.Arguments) == RelayType {
		return Behaviour{Relay: true}
	}
	return Behaviour{GroupSize: q.sizeAsked(), Settings: queue.Settings{
		Store: true, KeepTransient: true, Overflow: queue.RejectPublish, MaxLength: queue.LimitOf(MaxStoredKeys), MaxLengthBytes: queue.LimitOf(MaxStoredBytes),
	}}
}

// SetQueueArguments replaces those of a queue, which must stay of its type. A session changes its queues so.
type SetQueueArguments struct {
	VHost, Name string
	Arguments   amqp.Table
}

func (SetQueueArguments) isChange() {}

const (
	clientVariable = "{client_id}"
	// clientAuthor begins an author that is a client id, a zero byte and the name of a user.
	clientAuthor = "\x01"
)

// ForClient returns the rights with {client_id} filled in, in their topic permissions. One that is then no pattern allows nothing.
func (r *Rights) ForClient(id string) *Rights {
	if r == nil || id == "" {
		return r
	}
	filled := r
	for _, topic := range r.topics {
		p := topic.permission
		if !strings.Contains(p.Write+p.Read, clientVariable) {
			continue
		}
		own := *filled
		own.client = id
		var err error
		if filled, err = own.WithTopic(p); err != nil {
			filled, _ = own.WithTopic(TopicPermission{User: p.User, VHost: p.VHost, Exchange: p.Exchange})
		}
	}
	return filled
}

// UserOfAuthor returns the user that an author names, and the client id that its rights were for.
func UserOfAuthor(author string) (user, client string) {
	if rest, ok := strings.CutPrefix(author, clientAuthor); ok {
		if client, user, ok = strings.Cut(rest, "\x00"); ok {
			return user, client
		}
	}
	return author, ""
}
