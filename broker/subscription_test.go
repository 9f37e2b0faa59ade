package broker_test

import (
	"errors"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

func TestSettlingRestoresAPrefetchButNotCredit(t *testing.T) {
	onCore(t, func(_ *testing.T, f front) {
		f.fill("a b c d e f")
		s := f.subscribe(broker.SubscribeOptions{Prefetch: 2, OnCredit: true})
		s.Grant(3)
		s.Settle(queue.Ack, f.expect(s, "a b")...)
		s.Settle(queue.Ack, f.expect(s, "c")...)
		f.expect(s, "")
		f.expectReady(3)
		s.Grant(4)
		f.expect(s, "d")
	})
}

func TestLoweredCreditGivesMessagesBackInOrder(t *testing.T) {
	onCore(t, func(_ *testing.T, f front) {
		f.fill("a b c d")
		s := f.subscribe(broker.SubscribeOptions{OnCredit: true})
		s.Grant(4)
		f.expectReady(0)
		s.Grant(1)
		f.expectReady(3)
		s.Grant(4)
		f.expect(s, "a b c d")
	})
}

func TestOnlyWhatAClientMayHaveSeenIsRedelivered(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.fill("a")
		leaving := f.another()
		s := leaving.subscribe(broker.SubscribeOptions{})
		ids := leaving.expect(s, "a")
		f.fill("b")
		leaving.conn.End(errors.New("gone"))
		next := f.subscribe(broker.SubscribeOptions{})
		f.expect(next, "a* b")
		if s.Settle(queue.Ack, ids...) != 0 {
			t.Error("a late ack took another consumer's message")
		}
	})
}

func TestAConsumerThatSitsOnADeliveryIsCancelled(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		s := f.subscribe(broker.SubscribeOptions{})
		time.Sleep(2 * fakenode.ConsumerTimeout) // An idle one is spared.
		f.fill("a")
		f.expect(s, "a")
		time.Sleep(fakenode.ConsumerTimeout - time.Minute)
		f.fill("b")
		f.expect(s, "b")
		time.Sleep(time.Minute)
		f.expectEnd(s, func(err error) bool { return errors.Is(err, broker.ErrTimedOut) })
		f.expect(f.subscribe(broker.SubscribeOptions{}), "a* b*")
		if last := f.node.Events()[len(f.node.Events())-1]; last.Kind != event.ConsumerTimedOut || last.Name != "q" {
			t.Errorf("the last event is %+v", last)
		}
	})
}

func TestAnOverdueGetIsRequeuedAlone(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.fill("a b")
		s, _, err := f.Get(t.Context(), "q", false)
		f.must(err)
		first := f.expect(s, "a")
		time.Sleep(fakenode.ConsumerTimeout / 2)
		_, _, err = f.Get(t.Context(), "q", false)
		f.must(err)
		second := f.expect(s, "b")
		time.Sleep(fakenode.ConsumerTimeout / 2)
		if f.expectReady(1); !s.TimedOut() || s.Holds(first[0]) || !s.Holds(second[0]) {
			t.Error("the wrong delivery timed out")
		}
	})
}

func TestNothingIsDeliveredOnceTheRightToReadIsGone(t *testing.T) {
	onCore(t, func(_ *testing.T, f front) {
		s := f.user("reader").subscribe(broker.SubscribeOptions{})
		f.fill("waiting")
		f.permit("reader", "^other$")
		f.expectEnd(s, ofKind(errs.Forbidden))
		f.expect(f.subscribe(broker.SubscribeOptions{}), "waiting")
	})
}

func TestADeletedQueueEndsItsSubscriptions(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		s, woken := f.subscribe(broker.SubscribeOptions{}), make(chan struct{}, 1)
		_, err := f.conn.DeleteQueue(t.Context(), "q", false, false)
		f.must(err)
		s.Notify(func() { woken <- struct{}{} }) // Late, and yet nothing is missed.
		<-woken
		f.expectEnd(s, ofKind(errs.NotFound))
	})
}

func TestASuccessorGetsWhatASingleActiveConsumerLeftFirst(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		_, err := f.conn.DeleteQueue(t.Context(), "q", false, false)
		f.must(err)
		f.declare("q", amqp.Table{"x-single-active-consumer": true})
		active, next := f.subscribe(broker.SubscribeOptions{Prefetch: 2}), f.subscribe(broker.SubscribeOptions{})
		f.fill("a b c d")
		active.Cancel()
		f.expect(next, "a b c d")
	})
}

func TestAFrontThatBlocksDelaysNoQueueAndNoOtherConsumer(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		blocked, served := make(chan struct{}), make(chan struct{}, 10)
		defer close(blocked)
		stuck := f.another()
		p := stuck.Publisher(func() { <-blocked })
		stuck.subscribe(broker.SubscribeOptions{Prefetch: 1}).Notify(func() { <-blocked })
		f.must(p.Send(to("q", "a"), broker.SendOptions{}))
		settleDown()
		stuck.subscribe(broker.SubscribeOptions{Prefetch: 1}).Notify(func() { served <- struct{}{} })

		began := time.Now()
		if f.fill("b c d"); time.Since(began) > 0 {
			t.Errorf("another connection's publishes took %v", time.Since(began))
		}
		if <-served; time.Since(began) > time.Second {
			t.Errorf("the same connection's other consumer waited %v", time.Since(began))
		}
	})
}
