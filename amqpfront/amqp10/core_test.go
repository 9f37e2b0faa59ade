package amqp10_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// These tests are of what only Trefoil does, or need fake time or a fault of the node.

func TestAcceptedWaitsForTheSync(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		s, synced := c.sender("/queues/"+c.queue), make(chan struct{})
		c.outcome(s, texts("first")[0])
		c.node.Disk.BeforeSync(func() error { <-synced; return nil })
		receipt := must(s.SendWithReceipt(c.ctx(), texts("a")[0], nil))
		if state, err := receipt.Wait(c.within(time.Second)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("before the sync: %v, %v", state, err)
		}
		close(synced)
		if state := must(receipt.Wait(c.ctx())); !is[*amqp.StateAccepted](state) {
			t.Errorf("after it: %v", state)
		}
	})
}

func TestAnAlarmHoldsPublishesWhileTheSameSessionConsumes(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		c.send(c.queue, texts("a b")...)
		s, r := c.sender("/queues/"+c.queue), c.receiver(c.queue, 1)
		c.node.Alarms.SetMemory(true)
		sent := make(chan error, 1)
		go func() { sent <- s.Send(c.within(time.Hour), texts("held")[0], nil) }()
		other := c.receiver(c.declare(nil), 1)
		c.check(r.AcceptMessage(c.ctx(), c.expect(r, "a")[0]))
		c.check(r.AcceptMessage(c.ctx(), c.expect(r, "b")[0]))
		c.expect(r, "")
		c.node.Alarms.SetMemory(false)
		c.check(<-sent)
		c.expect(r, "held")
		c.expect(other, "")
	})
}

func TestDelaysDeduplicationAndOrderWorkOnItsMessages(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.declare(amqp091.Table{"x-message-deduplication": true, "x-order-by": "header:account"})
		all := texts("late a1 again a2 b1")
		all[0].Annotations = amqp.Annotations{"x-opt-delivery-time": time.Now().Add(time.Minute)}
		all[1].Properties = &amqp.MessageProperties{MessageID: []byte{0xff, 0}}
		all[2].Properties = all[1].Properties
		for i, account := range []string{"c", "a", "a", "a", "b"} {
			all[i].ApplicationProperties = map[string]any{"account": account}
		}
		c.send(q, all...)
		r := c.receiver(q, 9)
		c.check(r.AcceptMessage(c.ctx(), c.expect(r, "a1 b1")[0]))
		c.expect(r, "a2")
		time.Sleep(time.Minute)
		c.expect(r, "late")
	})
}

func TestAnOperatorSeesItsConnectionsAndMessages(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		o := operator.Guest(t, c.node.Door)
		named := c.another(&amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous(), ContainerID: "billing"})
		named.send(c.queue, &amqp.Message{Value: "a needle", ApplicationProperties: map[string]any{"n": int32(1)}}, texts("hay")[0])
		r := named.receiver(c.queue, -1)
		c.check(r.IssueCredit(1))
		c.check(r.ModifyMessage(c.ctx(), must(r.Receive(c.ctx(), nil)), &amqp.ModifyMessageOptions{Annotations: amqp.Annotations{"x-why": "later"}}))
		time.Sleep(time.Hour) // The queue sleeps, and its log forgets all but what is live.
		o.Shows("queues/{v}/"+c.queue+"/messages?contains=needle", `{"items":[{"payload":"a needle","properties":{"headers":{"n":1,"x-why":"later"}}}]}`)
		if listed := o.Must(200, "GET connections", "").Body; !strings.Contains(listed, `"AMQP 1-0"`) || !strings.Contains(listed, `"user_provided_name":"billing"`) {
			t.Errorf("the connections are %s", listed)
		}
		o.Must(204, "DELETE connections/username/guest", "")
		_, err := r.Receive(c.ctx(), nil)
		expectCondition(t, err, amqp.ErrCondConnectionForced, "")
	})
}

func TestRightsHold(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		o := operator.Guest(t, c.node.Door)
		o.Must(201, "PUT users/reader", `{"password":"p","tags":""}`)
		o.Must(201, "PUT permissions/{v}/reader", `{"configure":"","write":"","read":".*"}`)
		if _, err := amqp.NewConn(c.ctx(), c.socket(), &amqp.ConnOptions{SASLType: amqp.SASLTypePlain("reader", "wrong")}); err == nil {
			t.Error("a wrong password logged in")
		}
		as := func() client { return c.another(&amqp.ConnOptions{SASLType: amqp.SASLTypePlain("reader", "p")}) }
		_, err := as().NewSender(c.ctx(), "/queues/"+c.queue, nil)
		expectCondition(t, err, amqp.ErrCondUnauthorizedAccess, "write access")
		m := texts("a")[0]
		m.Properties = &amqp.MessageProperties{To: new("/queues/" + c.queue)}
		expectCondition(t, as().sender("").Send(c.ctx(), m, nil), amqp.ErrCondUnauthorizedAccess, "write access")
		r := as().receiver(c.queue, 1)
		o.Must(204, "PUT permissions/{v}/reader", `{"configure":"","write":"","read":""}`)
		_, err = r.Receive(c.ctx(), nil)
		expectCondition(t, err, amqp.ErrCondUnauthorizedAccess, "read access")
	})
}

func TestAConsumerThatNeverSettlesLosesItsLink(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.send(c.queue, texts("a")...)
		r := c.receiver(c.queue, 1)
		c.expect(r, "a")
		_, err := r.Receive(c.within(2*fakenode.ConsumerTimeout), nil)
		expectCondition(t, err, amqp.ErrCondPreconditionFailed, "not settled within 30m")
		c.expectReady(c.queue, 1)
	})
}

func TestLimitsRefuseOneMessageAndLoseNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		s := c.sender("/queues/" + c.queue)
		for words, m := range map[string]*amqp.Message{
			"larger than configured max size": amqp.NewMessage(make([]byte, 16<<20+1)),
			"the properties take":             {ApplicationProperties: map[string]any{"long": strings.Repeat("x", 128<<10)}, Value: 1},
			"invalid header":                  {Annotations: amqp.Annotations{"x-opt-delivery-delay": "soon"}, Value: 1},
		} {
			expectCondition(t, s.Send(c.ctx(), m, nil), amqp.ErrCondPreconditionFailed, words)
		}
		c.outcome(s, texts("small")[0])
		r := c.receiver(c.queue, 1)
		refused := r.ModifyMessage(c.ctx(), c.expect(r, "small")[0], &amqp.ModifyMessageOptions{Annotations: amqp.Annotations{"x-long": strings.Repeat("x", 17<<10)}})
		_, err := r.Receive(c.ctx(), nil)
		err = errors.Join(refused, err)
		expectCondition(t, err, amqp.ErrCondPreconditionFailed, "expected at most 16384")
		_, err = must(c.NewReceiver(c.ctx(), "/queues/"+c.queue, &amqp.ReceiverOptions{MaxMessageSize: 20})).Receive(c.ctx(), nil)
		expectCondition(t, err, amqp.ErrCondMessageSizeExceeded, "max-message-size is 20")
		synctest.Wait()
		c.expectReady(c.queue, 1)
	})
}
