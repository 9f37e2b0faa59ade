package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Subscription is one consumer of a queue, or one channel's gets from it. It holds references to
// messages until Next loads them, and then until they are settled. One goroutine at a time may call
// Next; the other methods are safe for concurrent use.
type Subscription struct {
	channel   *Channel
	conn      *Conn
	options   SubscribeOptions
	arguments []byte       // encoded, for listings
	sender    queue.Sender // nil for direct replies and relays, which have a mailbox
	mailbox   *mailbox
	reader    *reader // of a stream, which sends no deliveries
	waker     waker
	// lateCommands counts the commands that answer the queue's events, which an earlier flush did not cover.
	lateCommands atomic.Uint64

	mu          sync.Mutex
	id          queue.ConsumerID // zero for gets
	queue       *topology.Queue
	permittedBy *topology.Rights // what the right to read was last checked against
	flow        flow
	pending     []queue.Delivery
	last        DeliveryID
	unacked     seqmap.Map[unacked]
	annotations map[queue.MessageID][]byte // of those that have any
	acks        uint64
	settledAt   time.Duration
	nextTimeout time.Duration // no delivery is overdue before this
	timedOut    bool
	err         error
}

// Delivery is a message for a client. It stays the subscription's until it is settled.
type Delivery struct {
	message.Message
	ID          DeliveryID
	Redelivered bool
	// Failures counts the earlier deliveries that a client failed at, or held when it went.
	Failures uint32
	InStream bool
	Offset   uint64
}

// DeliveryID numbers the deliveries of one subscription, from 1.
type DeliveryID uint64

// IDsOf lists the ids of deliveries.
func IDsOf(deliveries []Delivery) []DeliveryID {
	ids := make([]DeliveryID, len(deliveries))
	for i := range deliveries {
		ids[i] = deliveries[i].ID
	}
	return ids
}

type unacked struct {
	id              queue.MessageID
	since, deadline time.Duration
}

// receiver keeps the queue's callbacks out of the subscription's interface.
type receiver struct{ subscription *Subscription }

func (r receiver) Deliver(deliveries []queue.Delivery) {
	r.subscription.arrive(deliveries)
	r.subscription.Wake()
}

func (r receiver) Cancelled(cause error) { r.subscription.fail(cause) }

func (r receiver) Activated(active bool) { r.subscription.reader.OnActive(active) }

// Notify sets the function that runs when Next has something to say, or deliveries have timed out.
// Nothing is missed before it is set, so a front can answer its client first.
func (s *Subscription) Notify(wake func()) { s.conn.deliveries.attach(&s.waker, wake) }

// Wake has that function run once more, for a front that had no room the last time.
func (s *Subscription) Wake() { s.conn.deliveries.wake(&s.waker) }

func (s *Subscription) arrive(deliveries []queue.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.flow.returning {
		s.release(deliveries)
		s.lateCommands.Add(1)
		return
	}
	s.pending = append(s.pending, deliveries...)
	if s.flow.credit.Set {
		s.keep(s.flow.allows(len(s.pending)))
	}
}

// release gives back deliveries that the client never saw.
func (s *Subscription) release(deliveries []queue.Delivery) {
	if len(deliveries) > 0 {
		messages := make([]queue.MessageID, len(deliveries))
		for i, d := range deliveries {
			messages[i] = d.ID
		}
		s.sender.Settle(queue.Release, messages)
		s.forgetAnnotations(messages)
	}
}

// Pending is how many deliveries wait for Next.
func (s *Subscription) Pending() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waiting()
}

func (s *Subscription) waiting() int {
	if s.reader != nil {
		return s.deliverable()
	}
	return len(s.pending)
}

// Next appends up to maxCount of the waiting deliveries, and stops once they reach maxBytes. It waits for
// their bodies, but not for more to come. If some are left, wake runs again, in turn with the others.
// An error other than that of ctx says why the subscription has ended.
func (s *Subscription) Next(ctx context.Context, into []Delivery, maxCount, maxBytes int) ([]Delivery, error) {
	if s.mailbox != nil {
		return s.nextMail(into, maxCount, maxBytes)
	}
	if s.reader != nil {
		return s.nextRecords(into, maxCount, maxBytes)
	}
	q, chosen, err := s.choose(maxCount, maxBytes)
	if len(chosen) == 0 {
		return into, err
	}
	payloads, err := s.sender.Load(ctx, chosen)
	loaded := slices.Grow(into, len(chosen))[len(into):][:len(chosen)]
	for i := 0; i < len(payloads) && err == nil; i++ {
		loaded[i], err = s.options.open(q, chosen[i], payloads[i])
	}
	if err == nil {
		err = s.loadAnnotations(ctx, chosen)
	}
	if ctx.Err() != nil {
		return into, ctx.Err()
	}
	if err != nil {
		s.fail(err)
	}
	loaded, err = s.hand(chosen, loaded)
	return append(into, loaded...), err
}

// choose returns a copy of the oldest deliveries, which stay pending while they are loaded.
func (s *Subscription) choose(maxCount, maxBytes int) (*topology.Queue, []queue.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := 0
	for size := 0; n < min(len(s.pending), maxCount) && size < maxBytes; n++ {
		size += int(s.pending[n].Size)
	}
	s.queue = cmp.Or(s.conn.broker.table.QueueByID(s.queue.ID), s.queue) // A policy may have changed it.
	return s.queue, slices.Clone(s.pending[:n]), s.err
}

// open adds x-delivery-count where RabbitMQ would. It leaves the id zero if no good copy is left.
func (o *SubscribeOptions) open(q *topology.Queue, d queue.Delivery, payload []byte) (Delivery, error) {
	var m message.Stored
	if payload == nil {
		return Delivery{}, nil
	}
	if err := m.Decode(payload); err != nil {
		return Delivery{}, err
	}
	opened := o.deliveryOf(&m)
	opened.ID, opened.Redelivered, opened.Failures = 1, d.Redelivered, d.Returns-min(d.Returns, uint32(d.Unfailed))
	if !o.AsStored && d.Returns > 0 && (q.Behaviour.Quorum || q.Behaviour.Settings.DeliveryLimit.Set) {
		view, _ := opened.View()
		view.SetHeaders(amqp.Table{"x-delivery-count": int64(d.Returns)})
		opened.SetView(&view)
	}
	return opened, nil
}

func (o *SubscribeOptions) deliveryOf(m *message.Stored) Delivery {
	if o.AsStored {
		return Delivery{Message: m.Message}
	}
	return Delivery{Message: m.As091()}
}

// hand numbers the loaded deliveries that have not been given back meanwhile. It checks the right to
// read last, so that nothing published after a revocation is delivered.
func (s *Subscription) hand(chosen []queue.Delivery, loaded []Delivery) ([]Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enforceRights()
	now, deadline := s.conn.broker.registry.time(), s.deadline()
	n, handed, redelivered := 0, loaded[:0], 0
	for ; n < min(len(chosen), len(s.pending)) && s.pending[n].ID == chosen[n].ID; n++ {
		if d := loaded[n]; d.ID != 0 {
			s.last++
			s.unacked.Add(uint64(s.last), unacked{chosen[n].ID, now, deadline})
			if d.ID = s.last; d.Redelivered {
				redelivered++
			}
			handed = append(handed, d)
		}
	}
	if n == len(s.pending) {
		s.pending = s.pending[:0]
	} else {
		s.pending = s.pending[n:]
		s.Wake()
	}
	s.flow.credit.Value -= min(s.flow.credit.Value, uint64(len(handed)))
	s.updateLimit()
	s.count(len(handed), redelivered)
	return handed, s.err
}

func (s *Subscription) count(deliveries, redelivered int) {
	event := activity.Delivered
	switch get := s.id == 0; {
	case get && s.options.NoAck:
		event = activity.GotNoAck
	case get:
		event = activity.Got
	case s.options.NoAck:
		event = activity.DeliveredNoAck
	}
	s.channel.meter.Count(event, deliveries)
	s.channel.meter.Count(activity.Redelivered, redelivered)
}

// Settle says what becomes of deliveries, and returns how many of them it still held.
func (s *Subscription) Settle(how queue.Settlement, deliveries ...DeliveryID) int {
	if s.mailbox != nil {
		return s.settleMail(how, deliveries)
	}
	messages := make([]queue.MessageID, 0, len(deliveries))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range deliveries {
		if u := s.unacked.Find(uint64(id)); u != nil {
			messages = append(messages, u.id)
			s.unacked.Remove(uint64(id))
		}
	}
	s.settle(how, messages)
	return len(messages)
}

// SettleAll settles all that Next has given in one way.
func (s *Subscription) SettleAll(how queue.Settlement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle(how, s.takeUnacked(never))
}

// takeUnacked removes the deliveries whose deadline is no later than due.
func (s *Subscription) takeUnacked(due time.Duration) (messages []queue.MessageID) {
	for id, u := range s.unacked.After(0) {
		if u.deadline <= due {
			messages = append(messages, u.id)
			s.unacked.Remove(id)
		}
	}
	return messages
}

// settle changes the limit first, or the queue would refill a slot for which there is no credit.
func (s *Subscription) settle(how queue.Settlement, messages []queue.MessageID) {
	if len(messages) == 0 {
		return
	}
	if s.updateLimit(); s.reader == nil {
		s.sender.Settle(how, messages)
	} else if how == queue.Release && s.err == nil {
		s.rewind(uint64(slices.Min(messages)))
	}
	s.forgetAnnotations(messages)
	s.settledAt = s.conn.broker.registry.time()
	if how == queue.Ack && !s.options.NoAck {
		s.acks += uint64(len(messages))
		s.channel.meter.Count(activity.Acknowledged, len(messages))
	}
	if s.err != nil && s.unacked.Len() == 0 {
		s.channel.remove(s)
	}
}

// Cancel ends the subscription here at once, and at its queue soon. Its unsettled deliveries stay.
func (s *Subscription) Cancel() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(ErrClosed)
}

func (s *Subscription) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(queueError(s.queue, cause))
}

func (s *Subscription) end(cause error) {
	if s.err != nil {
		return
	}
	switch s.err = cause; {
	case s.mailbox != nil:
		s.channel.replies.CompareAndSwap(s.mailbox, nil)
		s.mailbox.close()
	case s.id == 0:
	case s.queue.Behaviour.Settings.SingleActiveConsumer:
		// Its successor must not start until all that it gives back is in place, or order would break.
		s.sender.SetLimit(s.id, 0)
		s.afterFlush(func() { s.sender.Cancel(s.id, nil) })
	default:
		s.sender.Cancel(s.id, nil)
	}
	if s.id != 0 || s.mailbox != nil {
		s.countConsumer(-1)
	}
	if s.id != 0 {
		s.announce(event.ConsumerDeleted)
	}
	if s.release(s.pending); s.reader != nil {
		s.reader.stop()
	}
	if s.pending = nil; s.unacked.Len() == 0 {
		s.channel.remove(s)
	}
	if !errors.Is(cause, ErrClosed) {
		s.Wake()
	}
}

// Queue is the name of the subscription's queue.
func (s *Subscription) Queue() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mailbox != nil {
		return s.mailbox.address
	}
	return s.queue.Name
}

func (s *Subscription) describe(d *activity.Channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := &s.options
	var holding activity.Holding
	if !o.NoAck {
		holding = s.holding()
		d.Unacknowledged += holding.Unacknowledged
	}
	if s.id != 0 && s.err == nil {
		d.Consumers = append(d.Consumers, activity.Consumer{
			Tag: o.Tag, Queue: s.queue.ID, ID: s.id, NoAck: o.NoAck, Exclusive: o.Exclusive,
			Prefetch: o.Prefetch, Timeout: s.timeout(), Arguments: s.arguments, Holding: holding,
		})
		if r := s.reader; r != nil {
			d.Consumers[len(d.Consumers)-1].Reading = &activity.Reading{Offset: r.offset(), Group: r.Group, Active: r.pass != nil}
		}
	}
}

func (s *Subscription) holding() activity.Holding {
	h := activity.Holding{Unacknowledged: s.unacked.Len(), Acknowledged: s.acks}
	for _, oldest := range s.unacked.After(0) {
		h.Longest = s.conn.broker.registry.time() - oldest.since
		break
	}
	return h
}
