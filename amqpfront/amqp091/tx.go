package amqp091

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// transaction holds a channel's publishes and settlements until tx.commit. As in RabbitMQ, a
// message is routed when it is published, and a commit that fails may have taken partial effect.
type transaction struct {
	publishes   []postponed
	bytes       int
	claims      []claim
	claimedUpTo uint64 // every delivery up to this tag is claimed
	failed      bool
}

type postponed struct {
	publication *broker.Publication
	mandatory   bool
}

// claim is a settlement that waits for the commit.
type claim struct {
	tag uint64
	how queue.Settlement
}

var (
	errNotTransactional = frame.Errorf(frame.PreconditionFailed, "channel is not transactional")
	errPartialCommit    = frame.Errorf(frame.PreconditionFailed, "partial tx completion")
	errCommitInDoubt    = frame.Errorf(frame.InternalError, "a queue did not answer in time, so the transaction may or may not take effect")
)

func (ch *channel) selectTx() error {
	if ch.publishing().confirms {
		return frame.Errorf(frame.PreconditionFailed, "cannot switch from confirm to tx mode")
	}
	ch.tx = cmp.Or(ch.tx, new(transaction))
	ch.describeTx()
	ch.reply(frame.TxSelectOK)
	return nil
}

func (ch *channel) describeTx() {
	ch.core.Describe(func(d *activity.Channel) {
		d.Transactional, d.UncommittedPublishes, d.UncommittedAcks = true, len(ch.tx.publishes), len(ch.tx.claims)
	})
}

func (ch *channel) postpone(m *message.Message, mandatory bool) error {
	c := ch.conn
	publication, err := ch.publisher.core.Prepare(m)
	if err != nil {
		return err
	}
	size := publication.Memory()
	if limit := c.BufferLimit(); c.Load.Uncommitted()+size > limit {
		return frame.Errorf(frame.PreconditionFailed, "open transactions exceed %d bytes on this connection: commit more often", limit)
	}
	c.Load.AddUncommitted(size)
	ch.tx.bytes, ch.tx.publishes = ch.tx.bytes+size, append(ch.tx.publishes, postponed{publication, mandatory})
	ch.describeTx()
	return nil
}

// commit settles only after its publishes are stored, so that a failure between the two repeats
// work instead of losing it.
func (ch *channel) commit() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	publisher, publishes := ch.publisher.core, ch.tx.publishes
	for _, p := range publishes {
		if err := publisher.Recheck(p.publication); err != nil {
			return err
		}
	}
	if ch.tx.failed {
		return errPartialCommit
	}
	ch.ask(frame.TxCommit, false, func(ctx context.Context) (_ []byte, err error) {
		for _, p := range publishes {
			if publisher.Commit(ctx, p.publication, broker.SendOptions{Mandatory: p.mandatory}) != nil {
				return nil, errCommitInDoubt
			}
		}
		if !publisher.Flush(ctx) {
			return nil, errCommitInDoubt
		}
		var settled []*broker.Subscription
		if ch.locked(func() { settled, err = ch.commitClaims() }); err == nil && !broker.Flush(ctx, settled...) {
			err = errCommitInDoubt
		}
		return frame.Reply(ch.number, frame.TxCommitOK), cmp.Or(ch.conn.Core.Err(), err)
	})
	return nil
}

// commitClaims ends the transaction, and returns the subscriptions that it settled on.
func (ch *channel) commitClaims() ([]*broker.Subscription, error) {
	if ch.tx.failed {
		return nil, errPartialCommit
	}
	d, touched := ch.deliveries, map[*broker.Subscription]bool{}
	for _, claim := range ch.tx.claims {
		u := d.unacked.Find(claim.tag)
		touched[u.from.core] = true
		d.retire(claim.tag, u, claim.how)
	}
	ch.discardTransaction()
	if !d.flush() {
		return nil, errPartialCommit
	}
	ch.sendSettlements()
	return slices.Collect(maps.Keys(touched)), nil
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
		if u := ch.deliveries.unacked.Find(claim.tag); u != nil {
			u.claimed = false
		}
	}
	ch.conn.Load.AddUncommitted(-ch.tx.bytes)
	*ch.tx = transaction{}
	ch.describeTx()
}
