package amqp091

import (
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// acknowledge handles basic.ack, basic.nack and basic.reject.
func (ch *channel) acknowledge(method frame.Method, arguments []byte) error {
	m, err := frame.DecodeSettlement(method, arguments)
	if err != nil {
		return err
	}
	how := queue.Reject
	switch {
	case method == frame.BasicAck:
		how = queue.Ack
	case m.Requeue && method == frame.BasicNack:
		how = queue.Return
	case m.Requeue:
		how = queue.Requeue
	}
	d := ch.delivering()
	u := d.unacked.Find(m.Tag)
	switch known := u != nil && !u.claimed; {
	case m.Multiple && m.Tag == 0:
		ch.acknowledgeUpTo(d.lastTag, how)
	case !known && (m.Tag == 0 || m.Tag > d.lastTimedOut):
		return frame.Errorf(frame.PreconditionFailed, "unknown delivery tag %d", m.Tag)
	case m.Multiple:
		ch.acknowledgeUpTo(m.Tag, how)
	case known:
		ch.acknowledgeOne(m.Tag, u, how)
	}
	if ch.tx != nil {
		ch.describeTx()
	}
	return nil
}

func (ch *channel) acknowledgeUpTo(last uint64, how queue.Settlement) {
	var done uint64
	if ch.tx != nil {
		done, ch.tx.claimedUpTo = ch.tx.claimedUpTo, max(ch.tx.claimedUpTo, last)
	}
	for tag, u := range ch.deliveries.unacked.After(done) {
		if tag > last {
			break
		}
		if !u.claimed {
			ch.acknowledgeOne(tag, u, how)
		}
	}
}

func (ch *channel) acknowledgeOne(tag uint64, u *unacked, how queue.Settlement) {
	if ch.tx == nil {
		ch.deliveries.retire(tag, u, how)
		return
	}
	u.claimed = true
	ch.tx.claims = append(ch.tx.claims, claim{tag, how})
}

func (ch *channel) recover(method frame.Method, arguments []byte) error {
	requeue, err := frame.DecodeFlag(arguments)
	if err != nil {
		return err
	}
	if !requeue {
		return frame.Errorf(frame.NotImplemented, "requeue=false")
	}
	d := ch.delivering()
	for tag, u := range d.unacked.After(0) {
		if !u.claimed {
			d.retire(tag, u, queue.Return)
		}
	}
	if method == frame.BasicRecover {
		ch.reply(frame.BasicRecoverOK)
	}
	return nil
}

func (ch *channel) sendSettlements() {
	d := ch.deliveries
	if d == nil {
		return
	}
	if d.flush(); d.oversize != nil && d.unacked.Len() == 0 {
		ch.fail(d.oversize, 0)
	}
	if !d.tidying && d.unacked.Wasteful() {
		d.tidying = true
		ch.after(broker.TidyAfter, func() {
			d.tidying = false
			d.unacked.Shrink()
		})
	}
}

// after runs a function later, under the mutex.
func (ch *channel) after(delay time.Duration, do func()) {
	time.AfterFunc(delay, func() {
		ch.locked(do)
		ch.conn.Out.Flush()
	})
}
