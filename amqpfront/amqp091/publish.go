package amqp091

import (
	"math"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// publisher is a channel's side of the core's. A publish's token is its delivery tag, or zero before confirm.select.
type publisher struct {
	core     *broker.Publisher
	confirms bool
	lastTag  uint64
	silent   bool // an outcome is unknown, so no later ack may seem to cover it
}

var outcomeLists = sync.Pool{New: func() any { return new([]broker.Outcome) }}

func (p *publisher) unsent() int {
	if p == nil {
		return 0
	}
	return p.core.Unsent()
}

func (p *publisher) nextTag() uint64 {
	if p.confirms {
		return p.lastTag + 1
	}
	return 0
}

func (ch *channel) publishing() *publisher {
	if ch.publisher == nil {
		ch.publisher = &publisher{core: ch.core.Publisher(func() {
			ch.mu.Lock()
			defer ch.mu.Unlock()
			if ch.sendOutcomes(); len(ch.backlog.parked) > 0 {
				ch.resume()
			}
		})}
	}
	return ch.publisher
}

func (ch *channel) selectConfirms(arguments []byte) error {
	noWait, err := frame.DecodeFlag(arguments)
	if err != nil {
		return err
	}
	if ch.tx != nil {
		return frame.Errorf(frame.PreconditionFailed, "cannot switch from tx to confirm mode")
	}
	ch.publishing().confirms = true
	ch.core.Describe(func(d *activity.Channel) { d.Confirms = true })
	if !noWait {
		ch.reply(frame.ConfirmSelectOK)
	}
	return nil
}

func (ch *channel) publish(command *frame.Command) error {
	if command.Oversize > 0 {
		return ch.conn.Broker().CheckSize(command.Oversize)
	}
	arguments, err := frame.DecodePublish(command.Arguments)
	if err != nil {
		return err
	}
	if arguments.Immediate {
		return frame.Errorf(frame.NotImplemented, "immediate=true")
	}
	p := ch.publishing()
	m := message.Message{Protocol: message.AMQP091, Exchange: arguments.Exchange, Key: arguments.Key, Properties: command.Properties, Body: command.Body}
	if ch.tx != nil {
		return ch.postpone(&m, arguments.Mandatory)
	}
	tag := p.nextTag()
	if err = p.core.Send(&m, broker.SendOptions{Token: tag, Mandatory: arguments.Mandatory, Confirm: p.confirms}); err == nil {
		p.lastTag = tag
	}
	return err
}

// giveUp nacks a blocked publish if the client has chosen to close rather than wait, and reports whether it did.
func (ch *channel) giveUp(publish *frame.Command) bool {
	c, p := ch.conn, ch.publisher
	if c.Core.Blocked() == "" || ch.backlog.closes == 0 && !c.Leaving.Load() {
		return false
	}
	abandon(c.Core, publish.Arguments)
	if ch.backlog.gaveUp = true; ch.tx != nil {
		ch.tx.failed = true
	}
	if p.lastTag = p.nextTag(); p.confirms {
		ch.send(frame.AppendConfirm(nil, ch.number, frame.BasicNack, p.lastTag, false))
	}
	return true
}

// abandon counts a publish that will never be routed.
func abandon(core *broker.Conn, arguments []byte) {
	if m, err := frame.DecodePublish(arguments); err == nil {
		core.CountAbandoned(m.Exchange)
	}
}

// sendOutcomes turns what the queues have answered into confirms and returns.
func (ch *channel) sendOutcomes() {
	p := ch.publisher
	if p == nil {
		return
	}
	list := outcomeLists.Get().(*[]broker.Outcome)
	defer outcomeLists.Put(list)
	*list = p.core.Outcomes((*list)[:0])
	defer clear(*list)
	visible := false
	for _, o := range *list {
		p.silent = p.silent || o.Result == queue.Unknown
		visible = visible || o.Token != 0 || o.Returned != nil
		if ch.tx != nil && !o.Accepted() {
			ch.tx.failed = true
		}
	}
	if visible && !p.silent && ch.state == channelOpen {
		oldest, pending := p.core.Pending()
		if pending == 0 {
			oldest = math.MaxUint64
		}
		ch.conn.Out.Encode(func(b *front.Buffer) { b.Bytes = ch.appendOutcomes(b.Bytes, *list, oldest) })
	}
}

// appendOutcomes has a run of acks below the oldest unanswered tag share one frame. The others go singly,
// so that a queue that is stuck holds up no other queue's confirms. As in RabbitMQ, a return comes
// just before its own ack.
func (ch *channel) appendOutcomes(dst []byte, outcomes []broker.Outcome, oldest uint64) []byte {
	merges := func(i int) bool {
		return 0 <= i && i < len(outcomes) && outcomes[i].Result == queue.Stored && 0 < outcomes[i].Token && outcomes[i].Token < oldest
	}
	for i, o := range outcomes {
		if m := o.Returned; m != nil {
			dst = frame.AppendReturn(dst, ch.number, m.Exchange, m.Key)
			dst = frame.AppendContent(dst, ch.number, m.Properties, m.Body, ch.conn.terms.frameMax)
		}
		switch {
		case o.Token == 0, merges(i) && merges(i+1):
		case o.Accepted():
			dst = frame.AppendConfirm(dst, ch.number, frame.BasicAck, o.Token, merges(i) && merges(i-1))
		default:
			dst = frame.AppendConfirm(dst, ch.number, frame.BasicNack, o.Token, false)
		}
	}
	return dst
}
