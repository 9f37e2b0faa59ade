package amqp091_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/fakenode"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestNoAckPassesABlockedPublish(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.declare("next")
		c.send("q", "m")
		d, blocked := <-c.consume("q"), c.connection.NotifyBlocked(make(chan amqp.Blocking, 2))
		c.must(c.Confirm(false))
		confirms := c.NotifyPublish(make(chan amqp.Confirmation, 1))
		c.node.Alarms.SetMemory(true)
		c.send("next", "copy")
		c.must(d.Ack(false))
		if b := <-blocked; !b.Active || b.Reason != "low on memory" {
			t.Errorf("it was told %+v", b)
		}
		c.must(c.Close())
		if confirm := <-confirms; confirm.Ack || confirm.DeliveryTag != 1 {
			t.Errorf("the abandoned publish got %+v", confirm)
		}
		c.expectReady("q", 1)
		c.expectReady("next", 0)
	})
}

func TestBlockedPublishesGoOnInOrder(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		deliveries, blocked := c.another().consume("q"), c.connection.NotifyBlocked(make(chan amqp.Blocking, 2))
		c.node.Alarms.SetMemory(true)
		c.send("q", "a", "b", "c")
		time.Sleep(time.Hour)
		c.node.Alarms.SetMemory(false)
		if got := string((<-deliveries).Body) + string((<-deliveries).Body) + string((<-deliveries).Body); got != "abc" {
			t.Errorf("got %s", got)
		}
		if first, second := <-blocked, <-blocked; !first.Active || second.Active {
			t.Errorf("it was told %+v and %+v", first, second)
		}
	})
}

func TestATimeoutCancelsOnlyThatConsumerAndForgivesItsLateAck(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.declare("other")
		cancels, slow, prompt := c.NotifyCancel(make(chan string, 1)), c.consume("q"), c.consume("other")
		c.send("q", "m")
		held, began := <-slow, time.Now()
		if tag := <-cancels; tag != "q" || time.Since(began) < fakenode.ConsumerTimeout {
			t.Errorf("%q was cancelled after %v", tag, time.Since(began))
		}
		c.must(held.Ack(false))
		c.send("other", "still")
		if d := <-prompt; string(d.Body) != "still" {
			t.Errorf("the other consumer got %q", d.Body)
		}
		c.expectReady("q", 1)
	})
}

func TestACommitFailsIfItsAckHasTimedOut(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.send("q", "m")
		c.must(c.Tx())
		c.must((<-c.consume("q")).Ack(false))
		c.send("q", "result")
		time.Sleep(fakenode.ConsumerTimeout + time.Second)
		if err := c.TxCommit(); err == nil || !strings.Contains(err.Error(), "partial tx completion") {
			t.Errorf("the commit gave %v", err)
		}
		c.expectReady("q", 1)
	})
}

func TestAChannelsPrefetchIsSharedExactlyAndInOrder(t *testing.T) {
	for _, queues := range []int{2, 12} {
		t.Run(fmt.Sprint(queues, " queues"), func(t *testing.T) {
			simulate(t, func(t *testing.T, c client) {
				const prefetch, each = 3, 10
				c.must(c.Qos(prefetch, 0, true))
				all := make(chan amqp.Delivery, queues*each)
				for i := range queues {
					c.declare(fmt.Sprint(i))
					deliveries := c.consume(fmt.Sprint(i))
					go func() {
						for d := range deliveries {
							all <- d
						}
					}()
				}
				for n := range queues * each {
					c.must(c.Publish("", fmt.Sprint(n%queues), false, false, amqp.Publishing{Body: []byte{byte(n / queues)}}))
				}
				next := map[string]byte{}
				for left := queues * each; left > 0; left-- {
					if time.Sleep(2 * time.Second); len(all) != min(prefetch, left) {
						t.Fatalf("with %d messages left, the client holds %d", left, len(all))
					}
					d := <-all
					if d.Body[0] != next[d.RoutingKey] || d.Redelivered {
						t.Fatalf("queue %s gave message %d, redelivered %v, in place of %d", d.RoutingKey, d.Body[0], d.Redelivered, next[d.RoutingKey])
					}
					next[d.RoutingKey]++
					c.must(d.Ack(false))
				}
			})
		})
	}
}

func TestAChannelNumberIsUsedAgainAfterAnError(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.send("q", "m")
		for range 3000 {
			ch, err := c.connection.Channel()
			c.must(err)
			if _, err := ch.QueueDeclarePassive("missing", false, false, false, false, nil); err == nil {
				t.Fatal("a missing queue was found")
			}
		}
		if totals := c.node.Broker.Totals(); c.declare("q") != 1 || totals.Channels() > 2 {
			t.Errorf("%d channels are open", totals.Channels())
		}
	})
}
