package broker

import (
	"context"
	"time"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// feed publishes this node's events to the event exchange, while anything is bound to it.
type feed struct {
	broker   *Broker
	waiting  chan *message.Stored
	confirms confirms
}

const (
	// maxWaitingEvents bounds the events that wait for their turn, and the copies that wait for their queues.
	// A further event is counted as abandoned.
	maxWaitingEvents = 4096
	// maxEventDetails bounds an event's headers, in bytes. A larger one goes without its details.
	maxEventDetails = 16 << 10
)

func (f *feed) wanted() bool {
	return f.broker.table.IsBound(topology.DefaultVHost, topology.EventExchange)
}

func (f *feed) offer(e *event.Event) {
	if !f.wanted() {
		return
	}
	now := f.broker.Date()
	headers := amqp.Table{"name": e.Name, "timestamp_in_ms": now.UnixMilli()}
	if e.VHost != "" {
		headers["vhost"] = e.VHost
	}
	if headers["user_who_performed_action"] = e.Actor.User; e.Actor.User == "" {
		headers["user_who_performed_action"] = "rmq-internal"
	}
	if e.Count > 0 {
		headers["messages"] = int64(e.Count)
	}
	details := amqp.SetFields(nil, e.Details)
	if len(details) > maxEventDetails {
		details = nil
	}
	m := &message.Stored{Message: message.Message{Exchange: []byte(topology.EventExchange), Key: []byte(e.Kind)}}
	m.SetView(&message.View{
		Flags: amqp.FlagHeaders | amqp.FlagDeliveryMode | amqp.FlagTimestamp, Headers: amqp.SetFields(details, headers),
		DeliveryMode: message.Persistent, Timestamp: uint64(now.Unix()),
	})
	select {
	case f.waiting <- m:
	default:
		f.broker.discards.Count(discard.Line{VHost: topology.DefaultVHost, Kind: discard.Exchange, Name: topology.EventExchange, Reason: discard.Abandoned})
	}
}

func (f *feed) run(ctx context.Context) {
	for {
		select {
		case m := <-f.waiting:
			if f.confirms.changed.Await(ctx, f.hasRoom) && f.broker.AwaitLease(ctx) == nil {
				f.publish(m)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (f *feed) hasRoom() bool {
	f.confirms.take(func(*pendingConfirm) {}) // A queue that refuses a message counts it itself.
	_, pending := f.confirms.oldest()
	return pending < maxWaitingEvents
}

func (f *feed) publish(m *message.Stored) {
	b := f.broker
	view, _ := m.View()
	queues, _ := b.table.Route(topology.DefaultVHost, new(routableOf(m, &view)), nil)
	for _, q := range b.relay(queues, m.AppendHead(nil), m.Body) {
		f.confirms.send(q, b.config.Queues.Sender(q.ID, b.cluster.Sender().Incarnation), queue.Meta{Persistent: true}, m, 0)
	}
}

// Date is the time of day that the nodes agree on.
func (b *Broker) Date() time.Time { return b.config.Clock.Now().Add(b.config.Clock.Correction()) }
