package amqp10_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestCreditIsNotRestoredBySettling(t *testing.T) {
	compare(t, func(_ *testing.T, c client) {
		c.send(c.queue, texts("a b c d")...)
		r := c.receiver(c.queue, -1)
		c.expect(r, "")
		c.check(r.IssueCredit(2))
		for _, m := range c.expect(r, "a b") {
			c.check(r.AcceptMessage(c.ctx(), m))
		}
		c.expect(r, "")
		c.expectReady(c.queue, 2)
	})
}

func TestADrainGivesWhatIsThereAndUsesUpTheRest(t *testing.T) {
	compare(t, func(_ *testing.T, c client) {
		c.send(c.queue, texts("a b")...)
		r := c.receiver(c.queue, -1)
		c.check(r.IssueCredit(5))
		time.Sleep(100 * time.Millisecond) // The library would drain before it has sent that.
		c.check(r.DrainCredit(c.ctx(), nil))
		c.send(c.queue, texts("late")...)
		c.expect(r, "a b")
		c.expectReady(c.queue, 1)
	})
}

func TestEachOutcomeDoesWhatItSays(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		source := c.withDeadLetters()
		c.send(source, texts("a")...)
		r := c.receiver(source, 1)
		next := func(first bool, count uint32) *amqp.Message {
			t.Helper()
			m := must(r.Receive(c.ctx(), nil))
			if m.Header.FirstAcquirer != first || m.Header.DeliveryCount != count {
				t.Fatalf("the header is %+v, want first-acquirer %v and delivery-count %d", m.Header, first, count)
			}
			return m
		}
		c.check(r.ReleaseMessage(c.ctx(), next(true, 0)))
		c.check(r.ModifyMessage(c.ctx(), next(false, 0), &amqp.ModifyMessageOptions{Annotations: amqp.Annotations{"x-opt-a": "1", "x-opt-b": "1"}}))
		c.check(r.ModifyMessage(c.ctx(), next(false, 0), &amqp.ModifyMessageOptions{DeliveryFailed: true, Annotations: amqp.Annotations{"x-opt-b": int32(2)}}))
		c.check(r.ModifyMessage(c.ctx(), next(false, 1), &amqp.ModifyMessageOptions{UndeliverableHere: true, Annotations: amqp.Annotations{"x-opt-c": true}}))
		dead := c.expect(c.receiver(c.queue, 1), "a")[0].Annotations
		if fmt.Sprintln(dead["x-opt-a"], dead["x-opt-b"], dead["x-opt-c"], dead["x-first-death-reason"]) != "1 2 true rejected\n" {
			t.Errorf("the dead letter has the annotations %v", dead)
		}
		death := dead["x-opt-deaths"].([]map[any]any)[0]
		if death["queue"] != source || death["count"] != uint64(1) || time.Since(death["last-time"].(time.Time)).Abs() > time.Minute || death["routing-keys"].([]string)[0] != source {
			t.Errorf("it died like this: %v", death)
		}
	})
}

func TestAModifiedMessageKeepsItsPlace(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		c.send(c.queue, texts("a b")...)
		r := c.receiver(c.queue, -1)
		c.check(r.IssueCredit(1))
		c.check(r.ModifyMessage(c.ctx(), c.expect(r, "a")[0], &amqp.ModifyMessageOptions{Annotations: amqp.Annotations{"x-why": "later"}}))
		if d := c.get(c.queue); string(d.Body) != "a" || d.Headers["x-why"] != "later" || !d.Redelivered {
			t.Errorf("got %+v", d)
		}
	})
}

func TestTheEndOfALinkASessionOrAConnectionReturnsItsDeliveries(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		c.send(c.queue, texts("a")...)
		for i := range 3 {
			other := c.another(&amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
			r := other.receiver(c.queue, 1)
			if m := c.expect(r, "a")[0]; m.Header.DeliveryCount != uint32(i/2) { // A detach is no failure.
				t.Errorf("delivery %d has the header %+v", i, m.Header)
			}
			_ = []func() error{func() error { return r.Close(c.ctx()) }, func() error { return other.Close(c.ctx()) }, other.conn.Close}[i]() // A pipe reports its own close.
			c.expectReady(c.queue, 1)
		}
	})
}

func TestPresettledDeliveriesNeedNoOutcome(t *testing.T) {
	compare(t, func(_ *testing.T, c client) {
		s := must(c.NewSender(c.ctx(), "/queues/"+c.queue, &amqp.SenderOptions{SettlementMode: amqp.SenderSettleModeSettled.Ptr()}))
		c.check(s.Send(c.ctx(), texts("a")[0], nil))
		r := must(c.NewReceiver(c.ctx(), "/queues/"+c.queue, &amqp.ReceiverOptions{RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()}))
		c.expect(r, "a")
		c.check(r.Close(c.ctx()))
		c.expectReady(c.queue, 0)
	})
}

func TestTheBrokersOutcomes(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		if state := c.outcome(c.sender("/exchanges/amq.direct/nobody"), texts("a")[0]); !is[*amqp.StateReleased](state) {
			t.Errorf("an unroutable message is %v", state)
		}
		s := c.sender("/queues/" + c.declare(amqp091.Table{"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "reject-publish"}))
		for i, refused := range []bool{false, true, true} {
			if state := c.outcome(s, texts("a")[0]); is[*amqp.StateRejected](state) != refused {
				t.Errorf("message %d is %v", i, state)
			}
		}
	})
}

func TestAnAnonymousLinkGoesByEachMessagesAddress(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		c.check(c.old.QueueBind(c.queue, "a b/"+c.queue, "amq.direct", false, nil))
		s := c.sender("")
		for to, accepted := range map[string]bool{
			"/queues/" + c.queue: true, "/exchanges/amq.direct/a%20b%2F" + c.queue: true, "/exchanges/missing": false, "/nonsense/": false, "": false,
		} {
			m := texts("a")[0]
			if to != "" {
				m.Properties = &amqp.MessageProperties{To: &to}
			}
			if state := c.outcome(s, m); is[*amqp.StateAccepted](state) != accepted || is[*amqp.StateRejected](state) == accepted {
				t.Errorf("to %q: %v", to, state)
			}
		}
		c.expectReady(c.queue, 2)
	})
}

func TestAddressesOfTheFirstForm(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		tapped := must(c.NewReceiver(c.ctx(), "/topic/"+c.queue+".*", &amqp.ReceiverOptions{Credit: 9}))
		subject, bare := c.queue+".b", c.queue+"-bare"
		for _, address := range []string{"/topic/" + c.queue + ".a", "/exchange/amq.topic", "/amq/queue/" + c.queue, "/queue/" + c.queue, bare} {
			m := texts("a")[0]
			m.Properties = &amqp.MessageProperties{Subject: &subject}
			s := must(c.NewSender(c.ctx(), address, &amqp.SenderOptions{TargetDurability: amqp.DurabilityUnsettledState}))
			if state := c.outcome(s, m); !is[*amqp.StateAccepted](state) {
				t.Errorf("%s: %v", address, state)
			}
		}
		if got := c.expect(tapped, "a a"); got[1].Annotations["x-routing-key"] != subject || got[1].Annotations["x-exchange"] != "amq.topic" {
			t.Errorf("the annotations are %v", got[1].Annotations)
		}
		c.expectReady(c.queue, 2)
		c.expectReady(bare, 1)
	})
}

func TestALinkIsRefusedWithTheReason(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		private := must(c.old.QueueDeclare("", false, false, true, false, nil)).Name
		_, err := c.NewReceiver(c.ctx(), "/queues/missing", nil)
		expectCondition(t, err, amqp.ErrCondNotFound, "no queue 'missing'")
		_, err = c.NewSender(c.ctx(), "/exchanges/missing", nil)
		expectCondition(t, err, amqp.ErrCondNotFound, "no exchange 'missing'")
		_, err = c.NewReceiver(c.ctx(), "/queues/"+private, nil)
		expectCondition(t, err, amqp.ErrCondResourceLocked, "")
		c.send(c.queue, texts("the session lives")...)
	})
}

func TestADeletedQueueDetachesItsLinks(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		s, r := c.sender("/queues/"+c.queue), c.receiver(c.queue, 1)
		c.outcome(s, texts("a")[0])
		c.expect(r, "a")
		must(c.old.QueueDelete(c.queue, false, false, false))
		_, err := r.Receive(c.ctx(), nil)
		expectCondition(t, err, amqp.ErrCondResourceDeleted, "")
		time.Sleep(time.Second)
		expectCondition(t, s.Send(c.ctx(), texts("a")[0], nil), amqp.ErrCondResourceDeleted, "")
	})
}

func TestAFalseUserIDEndsTheLink(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		m := texts("a")[0]
		m.Properties = &amqp.MessageProperties{UserID: []byte("guest")}
		c.send(c.queue, m)
		m.Properties.UserID = []byte("root")
		expectCondition(t, c.sender("/queues/"+c.queue).Send(c.ctx(), m, nil), amqp.ErrCondUnauthorizedAccess, "user_id property set to 'root'")
		c.expectReady(c.queue, 1)
	})
}

func TestADynamicQueueEndsWithItsLink(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		r := must(c.NewReceiver(c.ctx(), "", &amqp.ReceiverOptions{DynamicAddress: true, SourceCapabilities: []string{"temporary-queue"}}))
		c.send(strings.TrimPrefix(r.Address(), "/queues/"), texts("a")...)
		c.expect(r, "a")
		c.check(r.Close(c.ctx()))
		time.Sleep(300 * time.Millisecond)
		_, err := c.NewSender(c.ctx(), r.Address(), nil)
		expectCondition(t, err, amqp.ErrCondNotFound, "")
	})
}

func TestDirectRepliesCrossBetweenTheProtocols(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		replies := must(c.NewReceiver(c.ctx(), "", &amqp.ReceiverOptions{
			DynamicAddress: true, SourceCapabilities: []string{"rabbitmq:volatile-queue"}, SourceExpiryPolicy: amqp.ExpiryPolicyLinkDetach,
			RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr(),
		}))
		request, address := texts("ask")[0], replies.Address()
		request.Properties = &amqp.MessageProperties{ReplyTo: &address}
		c.send(c.queue, request)
		c.check(c.old.Publish("", c.get(c.queue).ReplyTo, false, false, amqp091.Publishing{Body: []byte("answer")}))
		c.expect(replies, "answer")

		oldReplies := must(c.old.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil))
		c.check(c.old.Publish("", c.queue, false, false, amqp091.Publishing{ReplyTo: "amq.rabbitmq.reply-to", Body: []byte("ask")}))
		c.outcome(c.sender(*c.expect(c.receiver(c.queue, 1), "ask")[0].Properties.ReplyTo), texts("answer")[0])
		if d := <-oldReplies; string(d.Body) != "answer" {
			t.Errorf("got %+v", d)
		}
	})
}

func TestALargeMessageCrossesInTheSmallestFrames(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		c = c.another(&amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous(), MaxFrameSize: 1024})
		m := amqp.NewMessage(bytes.Repeat([]byte("0123456789"), 100_000))
		m.ApplicationProperties = map[string]any{"long": strings.Repeat("x", 3000)}
		c.send(c.queue, m)
		if got := must(c.receiver(c.queue, 1).Receive(c.ctx(), nil)); !bytes.Equal(got.GetData(), m.GetData()) || got.ApplicationProperties["long"] != m.ApplicationProperties["long"] {
			t.Errorf("got %d bytes", len(got.GetData()))
		}
	})
}

func TestAConsumerOfHigherPriorityComesFirst(t *testing.T) {
	compare(t, func(_ *testing.T, c client) {
		low := c.receiver(c.queue, 5)
		high := must(c.NewReceiver(c.ctx(), "/queues/"+c.queue, &amqp.ReceiverOptions{Credit: 5, Properties: map[string]any{"rabbitmq:priority": int32(3)}}))
		time.Sleep(300 * time.Millisecond)
		c.send(c.queue, texts("a b c")...)
		c.expect(high, "a b c")
		c.expect(low, "")
	})
}

func TestPropertiesConvertBothWays(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		sent, id := time.Unix(1_700_000_000, 0), amqp.UUID{1, 2, 3}
		m := &amqp.Message{
			Header: &amqp.MessageHeader{Durable: true, Priority: 3, TTL: time.Minute}, Annotations: amqp.Annotations{"x-basic-type": "order", "x-list": []any{"a", int64(1)}},
			Properties: &amqp.MessageProperties{
				MessageID: id, CorrelationID: uint64(7), ReplyTo: new("/queues/a%20b"), ContentType: new("text/plain"), CreationTime: &sent, GroupID: new("shop"),
			},
			ApplicationProperties: map[string]any{"n": int16(-2), "s": "text"}, Data: [][]byte{[]byte("one"), []byte("two")},
		}
		c.send(c.queue, m)
		d := c.get(c.queue)
		if string(d.Body) != "onetwo" || d.DeliveryMode != 2 || d.Priority != 3 || d.Expiration != "60000" || d.Type != "order" || d.MessageId != "urn:uuid:"+id.String() ||
			d.CorrelationId != "7" || d.ReplyTo != "a b" || d.ContentType != "text/plain" || !d.Timestamp.Equal(sent) || d.AppId != "shop" ||
			d.Headers["n"] != int16(-2) || d.Headers["s"] != "text" || len(d.Headers["x-list"].([]any)) != 2 {
			t.Fatalf("0-9-1 got %+v", d)
		}
		c.check(c.old.Publish("", c.queue, false, false, amqp091.Publishing{
			Headers: d.Headers, Body: d.Body, DeliveryMode: 2, Priority: 3, Expiration: d.Expiration, Type: d.Type, MessageId: d.MessageId,
			ReplyTo: d.ReplyTo, Timestamp: d.Timestamp, AppId: d.AppId,
		}))
		back := c.expect(c.receiver(c.queue, 1), "onetwo")[0]
		if p := back.Properties; p.MessageID != id || *p.ReplyTo != "/queues/a%20b" || !p.CreationTime.Equal(sent) || *p.GroupID != "shop" || back.Header.TTL != time.Minute ||
			!back.Header.Durable || back.Annotations["x-basic-type"] != "order" || back.ApplicationProperties["n"] != int16(-2) {
			t.Errorf("1.0 got %+v with %+v", back, p)
		}
	})
}

func TestAValueBodySurvivesAClientOf091(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		c.send(c.queue, &amqp.Message{Value: map[string]any{"n": int32(1)}})
		d := c.get(c.queue)
		c.check(c.old.Publish("", c.queue, false, false, amqp091.Publishing{Type: d.Type, Body: d.Body}))
		if m := must(c.receiver(c.queue, 1).Receive(c.ctx(), nil)); d.Type != "amqp-1.0" || m.Value.(map[string]any)["n"] != int32(1) {
			t.Errorf("0-9-1 got %+v, and then 1.0 %+v", d, m)
		}
	})
}

func TestHeadersAndFurtherKeysRoute(t *testing.T) {
	compare(t, func(_ *testing.T, c client) {
		c.check(c.old.QueueBind(c.queue, "", "amq.headers", false, amqp091.Table{"colour": c.queue}))
		c.check(c.old.QueueBind(c.queue, c.queue, "amq.direct", false, nil))
		byHeader, byCC := texts("a")[0], texts("b")[0]
		byHeader.ApplicationProperties, byCC.Annotations = map[string]any{"colour": c.queue, "CC": "mine"}, amqp.Annotations{"x-cc": []any{c.queue}}
		c.outcome(c.sender("/exchanges/amq.headers"), byHeader)
		c.outcome(c.sender("/exchanges/amq.direct/other"), byCC)
		c.expect(c.receiver(c.queue, 5), "a b")
	})
}
