package chaos

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestKillEachNodeAndThenAll(t *testing.T) {
	t.Parallel()
	r := start(t, 3).load(*firstSeed, nil)
	for victim := range 3 {
		r.strike("kill", victim)
	}
	r.strike("kill-all", 0)
	r.check()
}

// The publisher does not wait, so a leader dies with batches that are replicated but not yet answered.
func TestResentPublishesAreStoredOnce(t *testing.T) {
	t.Parallel()
	const perRound = 400
	c := start(t, 3)
	writer := connect(t, c.Node(0))
	writer.fill(span(0, 1))
	next := 1
	for _, victim := range c.Nodes()[1:] {
		c.awaitReplicas()
		var confirmations []*amqp.DeferredConfirmation
		var killing sync.WaitGroup
		for i := range perRound {
			if i == perRound/2 {
				killing.Go(victim.Kill)
			}
			for _, queue := range spread {
				confirmations = append(confirmations, writer.send("", queue, next, amqp.Persistent))
			}
			next++
		}
		killing.Wait()
		writer.awaitConfirms(confirmations...)
		c.revive(victim)
	}
	writer.expectFilled(span(0, next))
}

func TestRollingRestartUnderLoad(t *testing.T) {
	t.Parallel()
	r := start(t, 3).load(*firstSeed, nil)
	for victim := range 3 {
		r.strike("restart", victim)
	}
	r.check()
}

func TestKillKeepsMessagesAndBindings(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	before := connect(t, c.Node(0))
	must(t, before.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	before.fill(span(0, 200))
	for _, queue := range spread {
		must(t, before.QueueBind(queue, "eu.*", "orders", false, nil))
	}

	c.Node(0).Kill()
	connect(t, c.Node(1)).publish("orders", "eu.de", span(200, 400))
	c.KillAll()
	must(t, c.StartAll())

	after := connect(t, c.Node(0))
	after.publish("orders", "eu.fr", span(400, 410))
	after.expectFilled(span(0, 410))
}

func TestSigtermClosesClientsWith320(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	leaving, staying := connect(t, c.Node(0)), connect(t, c.Node(1))
	leaving.fill(span(0, 10))
	if _, ok, err := leaving.Get(spread[0], false); !ok {
		t.Fatal("got no message:", err)
	}
	must(t, c.Node(0).Stop())
	leaving.expectForced()
	staying.awaitReady(spread[0], 10)
	staying.expectFilled(span(0, 10))
}

// awaitReady waits until a queue has this many messages that no consumer holds.
func (c *client) awaitReady(queue string, messages int) {
	c.t.Helper()
	eventually(c.t, "the messages of "+queue, func() bool {
		q, err := c.QueueDeclarePassive(queue, true, false, false, false, nil)
		must(c.t, err)
		return q.Messages == messages
	})
}

func TestTransientMessages(t *testing.T) {
	t.Parallel()
	all := span(0, 1000)
	var persistent []int
	for n := 0; n < len(all); n += 2 {
		persistent = append(persistent, n)
	}
	for name, story := range map[string]struct {
		restart func(*cluster)
		classic []int
	}{
		"go with a kill of all": {func(c *cluster) { c.KillAll() }, persistent},
		"go with a stop of all": {func(c *cluster) {
			for _, node := range c.Nodes() {
				must(c.t, node.Stop())
			}
		}, persistent},
		"outlast a rolling restart": {func(c *cluster) {
			for _, node := range c.Nodes() {
				must(c.t, node.Stop())
				c.revive(node)
				c.awaitReplicas()
			}
		}, all},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			before := connect(t, c.Node(0))
			var confirmations []*amqp.DeferredConfirmation
			for _, kind := range []string{"classic", "quorum"} {
				before.declareWith(kind, amqp.Table{"x-queue-type": kind})
				for _, n := range all {
					confirmations = append(confirmations, before.send("", kind, n, []uint8{amqp.Persistent, amqp.Transient}[n%2]))
				}
			}
			before.awaitConfirms(confirmations...)

			story.restart(c)
			must(t, c.StartAll())

			after := connect(t, c.Node(1))
			after.expect("classic", story.classic)
			after.expect("quorum", all)
		})
	}
}

func TestFollowerCatchesUpFromASnapshot(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	first := connect(t, c.Node(0))
	first.fill(span(0, 100))
	c.awaitReplicas()
	c.Node(2).Kill()
	first.fill(span(100, 200))

	// The copy of this queue takes several fetches, and the follower has none of it.
	const largeBytes, large = 1 << 20, 20
	writer := connect(t, c.Node(0))
	writer.bodyBytes = largeBytes
	writer.declare("large")
	writer.publish("", "large", span(0, large))
	// A queue that sleeps has only its snapshot left to send.
	for _, node := range c.Nodes()[:2] {
		eventually(t, "the queues to sleep", func() bool { return c.metric(node, "trefoil_replicas_awake") == 0 })
	}

	c.revive(c.Node(2))
	eventually(t, "a snapshot of each queue", func() bool {
		return c.metric(c.Node(2), "trefoil_snapshots_installed_total") > len(spread)
	})
	c.awaitReplicas()
	must(t, c.Node(2).Stop())
	c.leaveOnly(2)
	reader := connect(t, c.Node(2))
	reader.expectFilled(span(0, 200))
	reader.bodyBytes = largeBytes
	reader.expect("large", span(0, large))
}

// metric reads a series that has no labels.
func (c *cluster) metric(node *testbed.Node, name string) int {
	c.t.Helper()
	response, err := http.Get("http://" + node.Address(testbed.Metrics) + "/metrics")
	must(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(c.t, err)
	_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
	var value int
	if _, err := fmt.Sscan(rest, &value); err != nil {
		c.t.Fatalf("%s has no series %s: %v", node.Name(), name, err)
	}
	return value
}
