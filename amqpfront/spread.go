package amqpfront

import (
	"context"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/discard"
)

// tooWide reports whether the copies of one message exceed a connection's whole credit. Sent at
// once, a large body for a thousand queues would fill the node's memory before any alarm could act.
func tooWide(p *broker.Publication) bool {
	return p.Queues() > 1 && p.Queues()*p.Size() > maxAwaitingBytes
}

func (ch *channel) beginSpreading(p *broker.Publication, mandatory bool) {
	ch.begin(frame.BasicPublish, func(context.Context) error {
		ch.spread(p, mandatory)
		return nil
	})
}

// spread is launch for a message that is too wide: each copy waits for credit. It goes on after
// the connection has ended, for as long as the queues keep answering.
func (ch *channel) spread(p *broker.Publication, mandatory bool) {
	c, number := ch.conn, ch.confirms.next()
	ch.countPublish(number, len(p.Body), p.Queues())
	f := flight{size: int32(p.Size()), waiting: int32(p.Queues())}
	if mandatory {
		f.original = keep(&p.Message)
	}
	ch.confirms.unanswered.add(number, f)
	for i := range p.Queues() {
		for !c.waitAtMost(drainTimeout, c.hasCredit) {
			if c.ctx.Err() != nil {
				ch.abandonCopies(p, number, p.Queues()-i)
				return
			}
		}
		c.awaiting++
		c.awaitingBytes += p.Size()
		c.copiesSpread++
		c.client.Send(p.CopyFor(i), ch, number)
	}
}

func (ch *channel) abandonCopies(p *broker.Publication, number uint64, unsent int) {
	ch.conn.client.CountDiscard(discard.Abandoned, p.Exchange)
	f := ch.confirms.unanswered.find(number)
	f.refused = true
	if f.waiting -= int32(unsent); f.waiting == 0 {
		ch.land(number, *f)
	}
}
