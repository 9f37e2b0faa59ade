package amqp10

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
)

// delivering is a session's side of its links' subscriptions.
type delivering struct {
	// nextOutgoing numbers our next transfer frame, and window is how many more the client takes.
	nextOutgoing, window uint32
	waiting              []*link // for that window
	// deliveries counts them. The next one's id is its lower 32 bits, and the key of an unsettled one is one more than its id.
	deliveries  uint64
	unsettled   seqmap.Map[unsettled]
	settlements front.Settlements

	head        []byte // these three are space for encoding
	tag         [8]byte
	annotations [6]wire.Value
}

// outbound is a link on which we send.
type outbound struct {
	core       *broker.Subscription // nil for the management link
	presettled bool
	maxSize    uint64
	byDefault  queue.Settlement // for a delivery that is settled with no outcome

	taken   uint64            // from the core, ever
	unsent  []broker.Delivery // the first may be half sent
	stalled int               // their bytes
	// sending is set while there are head and body left of that first one.
	sending    bool
	head, body []byte

	loading, waits bool
	drain          bool
	draining       bool // a goroutine is finding out whether the queue has more
	echo           bool // asked for before the link was attached
}

// maxStalledBytes bounds a connection's deliveries that wait for the windows of its sessions. Beyond it, none loads more.
const maxStalledBytes = 16 << 20

var offsetAnnotation = wire.Symbol(message.StreamOffset)

var deliveryLists = sync.Pool{New: func() any { return new([]broker.Delivery) }}

func (s *session) startDelivering(l *link, source *wire.Terminus) {
	o := l.out
	o.byDefault, _ = settlementOf(source.DefaultOutcome, queue.Return)
	if o.presettled = o.presettled || o.core == nil; o.core != nil {
		o.core.Notify(func() { s.deliver(l) })
	}
	s.useCredit(l)
}

func (s *session) takeCredit(l *link, f *wire.Flow) {
	if unseen := l.count - f.DeliveryCount.Value; f.Credit.Set {
		l.credit = f.Credit.Value - min(unseen, f.Credit.Value)
	}
	if l.out.drain, l.out.echo = f.Drain, l.out.echo || f.Echo; l.attached {
		s.useCredit(l)
	}
}

func (s *session) useCredit(l *link) {
	o := l.out
	if s.write(l); l.detached {
		return
	}
	if s.grant(l); o.core != nil {
		o.core.Wake() // Direct replies wait for credit here.
	}
	if o.echo {
		s.sendFlow(l)
	}
	if o.echo = false; o.drain && !o.draining {
		o.draining = true
		s.conn.Go(func() { s.drain(s.conn.Context(), l) })
	}
}

func (s *session) grant(l *link) {
	if o := l.out; o.core != nil {
		notBegun := uint64(len(o.unsent))
		if o.sending {
			notBegun--
		}
		o.core.Grant(o.taken - notBegun + uint64(l.credit))
	}
}

// drain uses up a link's credit once a round trip to its queue has brought nothing new, and all else is sent.
func (s *session) drain(ctx context.Context, l *link) {
	for o, done := l.out, false; !done; {
		var before uint64
		s.locked(func() { before = o.taken })
		if o.core != nil && !broker.Flush(ctx, o.core) {
			return
		}
		done = !s.conn.Changed.Await(ctx, func() (sent bool) {
			s.locked(func() {
				sent = l.detached || !o.drain || !o.sending && (l.credit == 0 || !o.loading && len(o.unsent) == 0 && (o.core == nil || o.core.Pending() == 0))
				if done = sent && (l.detached || !o.drain || l.credit == 0 || o.taken == before); done {
					s.endDrain(l)
				}
			})
			return sent
		}) || done
	}
	s.conn.Out.Flush()
}

func (s *session) endDrain(l *link) {
	if l.out.draining = false; l.out.drain && !l.detached {
		l.count, l.credit = l.count+l.credit, 0
		s.grant(l)
		s.sendFlow(l)
	}
	l.out.drain = false
}

// deliver is a subscription's wake function. It moves up to a buffer of deliveries from the core to the writer.
func (s *session) deliver(l *link) {
	c, o := s.conn, l.out
	if !c.Out.AwaitRoom(c.Context()) || c.Leaving.Load() {
		return
	}
	var room int
	s.locked(func() { room, o.loading = s.roomFor(l), true })
	list := deliveryLists.Get().(*[]broker.Delivery)
	defer deliveryLists.Put(list)
	loaded, err := o.core.Next(c.Context(), (*list)[:0], room, front.FullBuffer)
	*list = loaded
	defer clear(loaded)

	s.mu.Lock()
	defer s.mu.Unlock()
	o.loading, o.taken = false, o.taken+uint64(len(loaded))
	if len(loaded) > 0 { // It had none, or there would have been no room.
		o.unsent = loaded
		if s.write(l); len(o.unsent) > 0 {
			o.unsent = append([]broker.Delivery(nil), o.unsent...)
		}
	}
	if err != nil && c.Context().Err() == nil {
		s.lose(l, err)
	}
	c.Changed.Fire()
}

func (s *session) roomFor(l *link) int {
	if l.detached || l.credit == 0 {
		return 0
	}
	if s.window == 0 || len(l.out.unsent) > 0 || s.conn.stalled.Load() > maxStalledBytes {
		s.wait(l)
		return 0
	}
	return int(min(l.credit, s.window))
}

func (s *session) wait(l *link) {
	if !l.out.waits {
		l.out.waits, s.waiting = true, append(s.waiting, l)
	}
}

// resumeDeliveries follows whatever may have opened the window.
func (s *session) resumeDeliveries() {
	if s.window == 0 {
		return
	}
	waiting := s.waiting
	s.waiting = nil
	for _, l := range waiting {
		l.out.waits = false
		if s.write(l); l.out.core != nil {
			l.out.core.Wake()
		}
	}
}

// write encodes as many of a link's unsent deliveries as its credit and the window allow.
func (s *session) write(l *link) {
	o := l.out
	if len(o.unsent) == 0 {
		return
	}
	var refusal error
	if !l.detached {
		s.conn.Out.Encode(func(b *front.Buffer) {
			start, all := len(b.Bytes), o.unsent
			for len(o.unsent) > 0 && s.window > 0 && (o.sending || l.credit > 0) && refusal == nil {
				b.Bytes, refusal = s.appendFrame(b.Bytes, l)
			}
			if b.Delivered += len(b.Bytes) - start; o.presettled && o.core != nil {
				b.AckOnceWritten(o.core, all[:len(all)-len(o.unsent)])
			}
		})
	}
	switch {
	case refusal != nil:
		s.failLink(l, refusal)
	case len(o.unsent) == 0:
		o.unsent = nil
	case l.detached, !o.sending && l.credit == 0 && o.unsent[0].ID != 0: // Replies have no id, and nowhere to go back to.
		s.giveBackUnsent(l)
		s.grant(l)
	default:
		s.wait(l)
	}
	if s.countStalled(l); l.management {
		s.replied(l)
	}
}

// appendFrame encodes the next frame of the first unsent delivery.
func (s *session) appendFrame(dst []byte, l *link) ([]byte, error) {
	o, d := l.out, &l.out.unsent[0]
	t := wire.Transfer{Handle: l.handle}
	if !o.sending {
		s.head = d.AppendAMQP10(s.head[:0], s.handoverOf(l, d))
		if size := uint64(len(s.head) + len(d.Body)); o.maxSize > 0 && size > o.maxSize {
			return dst, wire.Errorf(wire.MessageSizeExceeded, "the next message has %d bytes, but the link's max-message-size is %d", size, o.maxSize)
		}
		binary.BigEndian.PutUint64(s.tag[:], s.deliveries)
		t.DeliveryID, t.Tag, t.Format, t.Settled = wire.Some(uint32(s.deliveries)), wire.Binary(s.tag[:]), wire.Some(0), o.presettled
		if s.deliveries++; !o.presettled {
			s.unsettled.Add(s.deliveries, unsettled{l, d.ID})
		}
		l.count, l.credit, o.head, o.body = l.count+1, l.credit-1, s.head, d.Body
	}
	dst, o.head, o.body = wire.AppendTransfer(dst, s.number, &t, o.head, o.body, s.conn.frameMax)
	s.nextOutgoing, s.window = s.nextOutgoing+1, s.window-1
	if !t.More {
		o.unsent, o.head, o.body = o.unsent[1:], nil, nil
	} else if !o.sending {
		s.head = nil // The link needs the rest of it.
	}
	o.sending = t.More
	return dst, nil
}

func (s *session) handoverOf(l *link, d *broker.Delivery) message.Handover {
	h := message.Handover{Redelivered: d.Redelivered, Failures: d.Failures}
	if !l.management {
		h.Annotations = append(s.annotations[:0], message.ExchangeAnnotation, message.TextValue(d.Exchange), message.KeyAnnotation, message.TextValue(d.Key))
	}
	if d.InStream {
		h.Annotations = append(h.Annotations, offsetAnnotation, wire.Long(int64(d.Offset)))
	}
	return h
}

func (s *session) countStalled(l *link) {
	o, size := l.out, 0
	for i := range o.unsent {
		size += o.unsent[i].Size()
	}
	if size != o.stalled {
		s.conn.stalled.Add(int64(size - o.stalled))
		o.stalled = size
	}
}

// giveBackUnsent returns the deliveries of which the client has seen no whole one.
func (s *session) giveBackUnsent(l *link) {
	if o := l.out; o != nil && len(o.unsent) > 0 {
		if o.core != nil {
			o.core.Settle(queue.Release, broker.IDsOf(o.unsent)...)
		}
		o.unsent, o.sending, o.head, o.body = nil, false, nil, nil
		s.countStalled(l)
	}
}

// lose ends a link whose subscription the core has ended.
func (s *session) lose(l *link, cause error) {
	switch {
	case l.detached, errors.Is(cause, broker.ErrClosed):
	case errors.Is(cause, broker.ErrTimedOut):
		s.failLink(l, errs.New(errs.Invalid, "a delivery was not settled within %v, so the link's messages were requeued", l.out.core.Timeout()))
	case errs.KindOf(cause) == errs.Disconnected:
		s.conn.Abort(cause)
	case errs.KindOf(cause) == errs.Forbidden:
		s.fail(cause)
	default:
		s.failLink(l, deleted(cause))
	}
}
