package amqp091_test

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestAHandshakeThatStallsIsEnded(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		pipe, err := c.node.Dial("tcp", c.node.AMQP)
		c.must(err)
		began := time.Now()
		_, err = pipe.Write([]byte("AMQP\x00\x00\x09\x01"))
		c.must(err)
		if _, err := io.Copy(io.Discard, pipe); err != nil || time.Since(began) != 10*time.Second {
			t.Errorf("the socket ended after %v, with %v", time.Since(began), err)
		}
	})
}

func TestOnlyASilentClientIsEndedAndItsDeliveriesReturn(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.send("q", "m")
		<-c.consume("q")
		closing := c.closing()
		time.Sleep(10 * time.Minute)
		c.expectReady("q", 0)
		c.socket.mute.Store(true)
		began := time.Now()
		if err := <-closing; time.Since(began) < time.Minute || time.Since(began) > 121*time.Second {
			t.Errorf("it was ended after %v of silence: %v", time.Since(began), err)
		}
		c.expectReady("q", 1)
	})
}

func TestANodeWithoutALeaseBlocksThenCloses(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		blocked, closing := c.connection.NotifyBlocked(make(chan amqp.Blocking, 2)), c.closing()
		c.node.SetLeased(false)
		began := time.Now()
		if b := <-blocked; !b.Active || !strings.Contains(b.Reason, "majority") || time.Since(began) > 2*time.Second {
			t.Errorf("after %v it was told %+v", time.Since(began), b)
		}
		expectClose(t, closing, amqp.ConnectionForced, "cannot reach a majority")
	})
}

func TestALostIncarnationAnswersNoPublishInDoubt(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.send("q", "first")
		c.must(c.Confirm(false))
		confirms, closing, synced := c.NotifyPublish(make(chan amqp.Confirmation, 1)), c.closing(), make(chan struct{})
		defer close(synced)
		c.node.Disk.BeforeSync(func() error { <-synced; return nil })
		c.send("q", "in doubt")
		c.node.Resign(0)
		expectClose(t, closing, amqp.ConnectionForced, "reconnect")
		if confirm, answered := <-confirms; answered {
			t.Errorf("it was answered with %+v", confirm)
		}
	})
}

func TestAClientThatStopsReadingDelaysNobody(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		deaf := c.another()
		deaf.consume("q")
		deaf.socket.deaf.Store(true)
		c.declare("other")
		c.send("q", slices.Repeat([]string{strings.Repeat("x", 100<<10)}, 20)...)
		deliveries, began := c.consume("other"), time.Now()
		if c.send("other", "m"); string((<-deliveries).Body) != "m" || time.Since(began) > 0 {
			t.Errorf("another client waited %v", time.Since(began))
		}
		deaf.socket.Close()
		c.expectReady("q", 20)
	})
}
