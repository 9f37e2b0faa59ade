package amqpfront

import (
	"cmp"
	"context"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// transaction holds a channel's publishes and settlements until tx.commit. As in RabbitMQ, a
// message is routed when it is published, and a commit that fails may have taken partial effect.
type transaction struct {
	publishes   []postponed
	bytes       int
	claims      []claim
	claimedUpTo uint64 // every delivery up to this tag is claimed
	failed      bool
	rights      *topology.Rights // at the first publish
}

type postponed struct {
	publication *broker.Publication
	mandatory   bool
}

type claim struct {
	tag uint64
	how queue.Settlement
}

// Besides its bytes, a postponed publish is charged for its bookkeeping and for each destination.
const (
	postponedOverhead   = 640
	destinationOverhead = 8
)

var (
	errNotTransactional = frame.Errorf(frame.PreconditionFailed, "channel is not transactional")
	errCommitInDoubt    = frame.Errorf(frame.InternalError,
		"a queue did not answer in time, so the transaction may or may not take effect")
)

func (ch *channel) selectTx() error {
	if ch.confirms.selected {
		return frame.Errorf(frame.PreconditionFailed, "cannot switch from confirm to tx mode")
	}
	if ch.tx == nil {
		ch.tx = new(transaction)
	}
	ch.reply(frame.TxSelectOK)
	return nil
}

func (ch *channel) postpone(p *broker.Publication, mandatory bool) error {
	c := ch.conn
	size := p.Size() + len(p.Properties) + p.Queues()*destinationOverhead + postponedOverhead
	if limit := c.server.bufferLimit(); c.txBytes+size > limit {
		return frame.Errorf(frame.PreconditionFailed, "open transactions exceed %d bytes on this connection: commit more often", limit)
	}
	ch.tx.rights = cmp.Or(ch.tx.rights, p.RoutedUnder())
	c.txBytes += size
	ch.tx.bytes += size
	ch.tx.publishes = append(ch.tx.publishes, postponed{p.Clone(), mandatory})
	return nil
}

// commit settles only after its publishes are stored, so that a failure between the two repeats
// work instead of losing it.
func (ch *channel) commit() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	if client := ch.conn.client; client.Rights() != ch.tx.rights {
		for _, p := range ch.tx.publishes {
			if err := client.Recheck(p.publication); err != nil {
				return err
			}
		}
	}
	ch.begin(frame.TxCommit, func(ctx context.Context) error {
		if ch.commitPublishes(ctx) != nil {
			return errCommitInDoubt
		}
		if ch.tx.failed {
			return frame.Errorf(frame.PreconditionFailed, "partial tx completion")
		}
		if ch.commitClaims(ctx) != nil {
			return errCommitInDoubt
		}
		ch.discardTransaction()
		ch.reply(frame.TxCommitOK)
		return nil
	})
	return nil
}

func (ch *channel) commitPublishes(ctx context.Context) error {
	if ch.tx.failed {
		return nil
	}
	for _, p := range ch.tx.publishes {
		if err := ch.conn.wait(ctx, ch.conn.hasCredit); err != nil {
			return err
		}
		if tooWide(p.publication) {
			ch.spread(p.publication, p.mandatory)
		} else {
			ch.launch(p.publication, p.mandatory)
		}
	}
	return ch.conn.wait(ctx, func() bool { return ch.confirms.unanswered.len() == 0 })
}

func (ch *channel) commitClaims(ctx context.Context) error {
	touched := map[*source]bool{}
	for _, claim := range ch.tx.claims {
		if u := ch.unacked.find(claim.tag); u != nil {
			touched[u.source] = true
			ch.retire(claim.tag, u, claim.how)
		}
	}
	ch.conn.sendSettlements()
	unflushed := len(touched)
	for s := range touched {
		s.session.Flush(ch.request(func() { unflushed-- }))
	}
	return ch.conn.wait(ctx, func() bool { return unflushed == 0 })
}

func (ch *channel) rollback() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	ch.discardTransaction()
	ch.reply(frame.TxRollbackOK)
	return nil
}

// discardTransaction leaves the deliveries that it claimed unacknowledged.
func (ch *channel) discardTransaction() {
	if ch.tx == nil {
		return
	}
	for _, claim := range ch.tx.claims {
		if u := ch.unacked.find(claim.tag); u != nil {
			u.claimed = false
		}
	}
	ch.conn.txBytes -= ch.tx.bytes
	*ch.tx = transaction{}
}
