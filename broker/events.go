package broker

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Emit logs events, keeps those that are not routine, and feeds the event exchange. It does not block.
func (b *Broker) Emit(actor event.Actor, events ...event.Event) {
	for _, e := range events {
		e.Actor = actor
		if !e.Routine {
			b.config.OnEvent(e)
		}
		b.logEvent(&e)
		b.feed.offer(&e)
	}
}

func (b *Broker) logEvent(e *event.Event) {
	level := slog.LevelInfo
	if e.Routine {
		level = slog.LevelDebug
	}
	if e.Kind == event.LoginFailed || !b.config.Logger.Enabled(b.ctx, level) { // The gate logs each, also those that make no event.
		return
	}
	attributes := []slog.Attr{slog.String("name", e.Name)}
	if e.VHost != "" {
		attributes = append(attributes, slog.String("vhost", e.VHost))
	}
	if e.Actor != (event.Actor{}) {
		attributes = append(attributes, slog.String("user", e.Actor.User), slog.Any("client", e.Actor.Address))
	}
	if e.Count > 0 {
		attributes = append(attributes, slog.Uint64("messages", e.Count))
	}
	b.config.Logger.LogAttrs(context.Background(), level, string(e.Kind), attributes...)
}

// Submit has the catalog decide on a change of an operator's, and emits what it amounts to.
func (b *Broker) Submit(ctx context.Context, actor event.Actor, change topology.Change) (topology.Result, error) {
	return b.submit(ctx, actor, change, event.Of(b.table, topology.Bare(change)))
}

// Import is Submit for a part of some definitions. Their queues, exchanges and bindings, which come by the thousand, are routine.
func (b *Broker) Import(ctx context.Context, actor event.Actor, change topology.Change) (topology.Result, error) {
	events := event.Of(b.table, topology.Bare(change))
	for i, e := range events {
		events[i].Routine = e.Kind == event.QueueDeclared || e.Kind == event.ExchangeDeclared || e.Kind == event.BindingCreated
	}
	return b.submit(ctx, actor, change, events)
}

func (b *Broker) submit(ctx context.Context, actor event.Actor, change topology.Change, events []event.Event) (topology.Result, error) {
	result, err := b.cluster.Submit(ctx, change)
	if result.Changed {
		b.Emit(actor, events...)
	}
	return result, err
}

// wantsRoutine reports whether anyone would see a routine event, so that none is built in vain.
func (b *Broker) wantsRoutine() bool {
	return b.feed.wanted() || b.config.Logger.Enabled(b.ctx, slog.LevelDebug)
}

// queueDeleted hears of each deleted queue on one of its nodes.
func (b *Broker) queueDeleted(q *topology.Queue, last queue.Counts) {
	if b.discards.QueueDeleted(q, last); last.Abandoned {
		reason := "expired"
		if q.AutoDelete {
			reason = "auto-delete"
		}
		b.Emit(event.Actor{}, event.Event{
			Kind: event.QueueDeleted, VHost: q.VHost, Name: q.Name, Count: last.Discarded[queue.Deleted], Routine: q.Exclusive(), Details: amqp.Table{"reason": reason},
		})
	}
}

func (c *Conn) actor() event.Actor {
	return event.Actor{User: c.User(), Address: c.info.Listing.Peer, Protocol: c.info.Listing.Protocol}
}

func (c *Conn) emit(kind event.Kind, name string, count uint64) {
	c.broker.Emit(c.actor(), event.Event{Kind: kind, VHost: c.vhost, Name: name, Count: count})
}

func (c *Conn) emitRoutine(kind event.Kind, name string, details amqp.Table) {
	c.broker.Emit(c.actor(), event.Event{Kind: kind, VHost: c.vhost, Name: name, Details: details, Routine: true})
}

// deletionOf is the events of deleting a queue, the queue's own last. It must be asked while that exists.
func (c *Conn) deletionOf(q *topology.Queue, messages uint64) (events []event.Event) {
	if c.broker.feed.wanted() {
		for _, binding := range c.broker.table.BindingsTo(q.VHost, q.Name, false) {
			e := event.OfBinding(c.broker.table, event.BindingDeleted, binding)
			e.Routine, events = true, append(events, e)
		}
	}
	return append(events, event.Event{Kind: event.QueueDeleted, VHost: q.VHost, Name: q.Name, Count: messages, Routine: q.Exclusive()})
}

func (c *Conn) announced() bool { return !c.info.Transient && c.broker.wantsRoutine() }

// pid stands for the Erlang process by which RabbitMQ's events name a connection or one of its channels.
func (c *Conn) pid(channel uint16) string {
	return fmt.Sprintf("<%d.%d.%d>", c.owner.Sender.Incarnation, c.owner.Connection, channel)
}

func (c *Conn) announce(kind event.Kind) {
	if !c.announced() {
		return
	}
	l := &c.info.Listing
	details := amqp.Table{
		"pid": c.pid(0), "user": c.User(), "peer_host": l.Peer.Addr().String(), "peer_port": int32(l.Peer.Port()), "protocol": l.Protocol,
		"ssl": l.TLS != nil, "auth_mechanism": l.Mechanism, "connection_name": l.Name(), "user_provided_name": l.ClientName(),
	}
	if kind == event.ConnectionOpened && !l.Direct() {
		c.emitRoutine(event.LoginSucceeded, c.User(), details)
	}
	details["client_properties"] = amqp.Fields(l.Properties)
	c.emitRoutine(kind, l.Name(), details)
}

func (ch *Channel) announce(kind event.Kind) {
	if c := ch.conn; c.announced() {
		c.emitRoutine(kind, fmt.Sprintf("%s (%d)", c.info.Listing.Name(), ch.number), amqp.Table{
			"pid": c.pid(ch.number), "user": c.User(), "number": int32(ch.number), "connection": c.pid(0),
		})
	}
}

func (s *Subscription) announce(kind event.Kind) {
	if c, o := s.conn, &s.options; c.announced() {
		c.emitRoutine(kind, o.Tag, amqp.Table{
			"queue": s.queue.Name, "consumer_tag": o.Tag, "channel": c.pid(s.channel.number),
			"ack_required": !o.NoAck, "exclusive": o.Exclusive, "prefetch_count": int32(o.Prefetch),
		})
	}
}
