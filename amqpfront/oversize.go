package amqpfront

import (
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
)

// A message's properties travel in one frame, and cannot be split. A client that agreed on smaller
// frames loses its channel, with the reason. The message stays in its queue for another client, and
// those that the channel holds go back uncounted.

const (
	// headerFrameOverhead is the bytes of a content header frame besides the properties.
	headerFrameOverhead = 8 + 12
	// oversizeGrace is how long the channel stays open for the acks of earlier deliveries, which a
	// client that reconnects would otherwise never get past.
	oversizeGrace = 2 * time.Second
)

// oversize is a channel's pending refusal.
type oversize struct {
	reason error
	due    time.Duration
}

// checkFits returns why the client cannot be sent the message.
func (ch *channel) checkFits(m *broker.Message, queue string) error {
	c := ch.conn
	if m.Fit(c.frameMax - headerFrameOverhead) {
		return nil
	}
	ch.oversize.due = c.now + oversizeGrace
	ch.oversize.reason = frame.Errorf(frame.PreconditionFailed, "a message's properties need a frame of %d bytes, but frame_max is %d: "+
		"raise that, or remove the message from queue '%s'", len(m.Properties)+headerFrameOverhead, c.frameMax, queue)
	return ch.oversize.reason
}

func (ch *channel) refuseOversize() {
	switch c := ch.conn; {
	case ch.oversize.reason == nil || ch.state != channelOpen:
	case ch.unacked.len() == 0 || c.now >= ch.oversize.due:
		ch.fail(ch.oversize.reason, 0)
	default:
		c.remind(c.now + tick)
	}
}
