package amqpfront

import (
	"math"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker/activity"
)

// confirms follows a channel's publishes to their outcomes, in confirm mode or not. A publish's
// number is its token at the queues; its delivery tag counts from confirm.select.
type confirms struct {
	last       uint64 // number of the latest publish
	selected   bool
	selectedAt uint64 // the value of last then
	unanswered ledger[flight]
	acks       []uint64 // numbers, yet to be sent
}

// maxUnsentAcks is how many acks of a channel may wait for the writer, in the hope of being merged.
const maxUnsentAcks = 4096

func (t *confirms) next() uint64 {
	t.last++
	return t.last
}

// wanted reports whether the client expects an answer to this publish.
func (t *confirms) wanted(number uint64) bool { return t.selected && number > t.selectedAt }

// appendAcks sends the waiting acks. Those below the oldest unanswered publish share one frame.
// The others go singly, so that a queue that is stuck holds up no other queue's confirms.
func (t *confirms) appendAcks(dst []byte, channel uint16) []byte {
	oldest, ok := t.unanswered.oldest()
	if !ok {
		oldest = math.MaxUint64
	}
	var highest uint64
	var covered int
	for _, number := range t.acks {
		if number < oldest {
			highest, covered = max(highest, number), covered+1
		}
	}
	if covered > 0 {
		dst = frame.AppendConfirm(dst, channel, frame.BasicAck, highest-t.selectedAt, covered > 1)
	}
	for _, number := range t.acks {
		if number > oldest {
			dst = frame.AppendConfirm(dst, channel, frame.BasicAck, number-t.selectedAt, false)
		}
	}
	t.acks = t.acks[:0]
	return dst
}

func (t *confirms) shrink() {
	if t.unanswered.shrink(); len(t.acks) == 0 {
		t.acks = nil
	}
}

func (ch *channel) selectConfirms(arguments []byte) error {
	noWait, err := frame.DecodeFlag(arguments)
	if err != nil {
		return err
	}
	if ch.tx != nil {
		return frame.Errorf(frame.PreconditionFailed, "cannot switch from tx to confirm mode")
	}
	if t := &ch.confirms; !t.selected {
		t.selected, t.selectedAt = true, t.last
	}
	if !noWait {
		ch.reply(frame.ConfirmSelectOK)
	}
	return nil
}

func (ch *channel) ack(number uint64) {
	t, c := &ch.confirms, ch.conn
	if !t.wanted(number) || ch.state != channelOpen {
		return
	}
	ch.traffic[activity.Confirmed]++
	if len(t.acks) == 0 {
		c.confirming = append(c.confirming, ch)
	}
	if t.acks = append(t.acks, number); len(t.acks) >= maxUnsentAcks {
		c.appendConfirms()
	}
}

// nack goes out at once, and so before any ack of several publishes that would cover it.
func (ch *channel) nack(number uint64) {
	if ch.tx != nil {
		ch.tx.failed = true
	}
	if t := &ch.confirms; t.wanted(number) && ch.state == channelOpen {
		ch.traffic[activity.Nacked]++
		b := ch.conn.batch()
		b.bytes = frame.AppendConfirm(b.bytes, ch.number, frame.BasicNack, number-t.selectedAt, false)
	}
}

// appendConfirms must run before a channel leaves the open state.
func (c *connection) appendConfirms() {
	for _, ch := range c.confirming {
		b := c.batch()
		b.bytes = ch.confirms.appendAcks(b.bytes, ch.number)
	}
	clear(c.confirming)
	c.confirming = c.confirming[:0]
}
