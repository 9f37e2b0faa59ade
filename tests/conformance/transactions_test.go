package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestTxPublishesTakeEffectAtCommit(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		ch := f.channel().transactional()
		f.must(ch.send("", q, text("rolled back")))
		f.must(ch.TxRollback())
		f.must(ch.send("", q, text("a")))
		f.must(ch.send("", q, text("b")))
		ch.expectOpen()
		f.expectEmpty(q)
		f.must(ch.TxCommit())
		f.must(ch.send("", q, text("never committed")))
		f.must(ch.Close())
		f.expectContents(q, "a", "b")
	})
}

func TestTxAcksTakeEffectAtCommit(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "committed", "rolled back")
		ch := f.channel().transactional()
		f.must(ch.get(q, "committed").Ack(false))
		f.must(ch.TxCommit())
		f.must(ch.get(q, "rolled back").Ack(false))
		f.must(ch.TxRollback())
		f.expectEmpty(q) // a rollback makes the message unacknowledged again; it does not requeue it
		f.must(ch.Close())
		f.expectContents(q, "rolled back")
	})
}

func TestTxMisuseClosesTheChannel(t *testing.T) {
	t.Parallel()
	for name, op := range map[string]func(ch *channel) error{
		"commit without select":   func(ch *channel) error { return ch.TxCommit() },
		"rollback without select": func(ch *channel) error { return ch.TxRollback() },
		"tx after confirm":        func(ch *channel) error { return ch.confirming().Tx() },
		"confirm after tx":        func(ch *channel) error { return ch.transactional().Confirm(false) },
	} {
		subcase(t, name, func(f *fixture) { f.closesChannel(amqp.PreconditionFailed, op) })
	}
}

func TestTxEmptyAndRepeated(t *testing.T) {
	f := setup(t)
	ch := f.channel().transactional().transactional()
	f.must(ch.TxCommit())
	f.must(ch.TxRollback())
	f.must(ch.TxCommit())
}

func TestTxCommitIsVisibleAtOnceInEveryQueue(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		x := f.exchange("fanout", nil)
		queues, bodies := []string{f.boundQueue(x, ""), f.boundQueue(x, "")}, numbered(200)
		ch := f.connect().channel().transactional()
		for _, body := range bodies {
			f.must(ch.send(x, "", text(body)))
		}
		f.must(ch.TxCommit())
		for _, q := range queues {
			f.equal("ready messages", f.depth(q), len(bodies))
			f.channel().consume(q).expect(bodies...)
		}
	})
}

func TestTxRejectionsTakeEffectAtCommit(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(nil)
		f.fill(q, "requeued", "dropped")
		ch := f.channel().transactional()
		first, second := ch.get(q, "requeued"), ch.get(q, "dropped")
		f.must(second.Nack(true, false))
		f.must(ch.TxRollback())
		f.must(first.Reject(true)) // the tags are outstanding again
		f.must(second.Reject(false))
		f.consistently("ready messages", quietPeriod, 0, func() any { return f.depth(q) + f.depth(dead) })
		f.must(ch.TxCommit())
		f.expectContents(q, "requeued")
		f.expectContents(dead, "dropped")
	})
}

func TestTxAckFreesPrefetchAtCommit(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a", "b")
		c := f.channel().transactional().prefetch(1).consume(q)
		f.must(c.expect("a")[0].Ack(false))
		c.expectNothing()
		f.must(c.ch.TxCommit())
		c.expect("b")
	})
}

func TestTxUncommittedAckIsLostWithTheChannel(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "m")
		ch := f.channel().transactional()
		f.must(ch.get(q, "m").Ack(false))
		f.must(ch.Close())
		f.equal("redelivered", f.expectContents(q, "m")[0].Redelivered, true)
	})
}

func TestTxRecoverSparesPendingAcks(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "acked", "held")
	ch := f.channel().transactional()
	f.must(ch.get(q, "acked").Ack(false))
	ch.get(q, "held")
	f.must(ch.redeliver(true))
	f.expectContents(q, "held")
	f.must(ch.TxCommit())
	f.must(ch.Close())
	f.expectEmpty(q)
}

func TestTxErrorsComeAtOnce(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "m")
	f.closesChannel(amqp.NotFound, func(ch *channel) error { return ch.transactional().send(uniqueName(), "", text("m")) })
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error {
		d := ch.transactional().get(q, "m")
		f.must(d.Ack(false))
		return d.Ack(false)
	})
	f.expectContents(q, "m")
}

func TestTxReturnsComeAtCommit(t *testing.T) {
	f := setup(t)
	ch := f.channel().transactional()
	returns := ch.returns()
	f.must(ch.Publish("", uniqueName(), true, false, text("rolled back")))
	f.must(ch.TxRollback())
	f.must(ch.Publish("", uniqueName(), true, false, text("committed")))
	ch.expectOpen()
	f.equal("returns before the commit", len(returns), 0)
	f.must(ch.TxCommit())
	f.equal("returns at commit-ok", len(returns), 1)
	f.equal("returned body", string((<-returns).Body), "committed")
}

func TestTxCommitIntoAFullQueueClosesTheChannel(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	f.equal("reply text", f.refusal(func(ch *channel) error {
		f.must(ch.transactional().send("", q, text("a")))
		f.must(ch.send("", q, text("b")))
		return ch.TxCommit()
	}), "PRECONDITION_FAILED - partial tx completion")
	f.expectContents(q, "a")
}
