package broker

import "net/netip"

// Event is something that somebody did on this node.
type Event struct {
	Kind  EventKind
	Actor Actor
	VHost string
	Name  string // of the object; a binding goes by its destination
	Count uint64 // of messages, if any were affected
}

// Actor is who acted.
type Actor struct {
	User     string
	Address  netip.AddrPort
	Protocol string
}

// EventKind says what happened. Where RabbitMQ has the event, this is its name there.
type EventKind string

// The kinds of events.
const (
	ConnectionOpened   EventKind = "connection.created"
	ConnectionClosed   EventKind = "connection.closed"
	ExchangeDeclared   EventKind = "exchange.created"
	ExchangeDeleted    EventKind = "exchange.deleted"
	BindingCreated     EventKind = "binding.created"
	BindingDeleted     EventKind = "binding.deleted"
	QueueDeclared      EventKind = "queue.created"
	QueueDeleted       EventKind = "queue.deleted"
	QueuePurged        EventKind = "queue.purged"
	ConsumerTimedOut   EventKind = "consumer.timed_out"
	MessagesRemoved    EventKind = "messages.removed"
	MessagesReplayed   EventKind = "messages.replayed"
	DefinitionsChanged EventKind = "definitions.changed"
)

// Emit reports an event that did not come through a Conn.
func (b *Broker) Emit(e Event) { b.config.OnEvent(e) }

func (c *Conn) emit(kind EventKind, name string, count uint64) {
	c.broker.Emit(Event{kind, Actor{c.User(), c.info.Listing.Peer, c.info.Listing.Protocol}, c.vhost, name, count})
}
