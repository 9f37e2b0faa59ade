package cluster

import (
	"errors"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestSingleNodeKeepsOnlyWhatIsDurable(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alone").start()
	for _, end := range []func(){n.stop, func() { n.kill() }} {
		id := n.must(durable("kept")).Queue
		n.must(transient("lost"))
		awaitLeases(t, n)
		before, closed := n.Sender(), n.Cluster
		end()
		if _, err := closed.Submit(t.Context(), durable("late")); !errors.Is(err, ErrClosed) {
			t.Fatalf("Submit after Close: %v", err)
		}
		check(t, n.start().AwaitLease(t.Context()))
		equal(t, "durable queue", n.queue("kept").ID, id)
		equal(t, "transient queue", n.queue("lost"), nil)
		equal(t, "old incarnation ended", n.table.Ended(before), true)
		equal(t, "node", n.Sender().Node, before.Node)
	}
}

func TestRollingRestartIsNoColdStart(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*node){"stop": (*node).stop, "kill": func(n *node) { n.kill() }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, c := trio(t)
			nodes := []*node{a, b, c}
			a.must(transient("q"))
			for i := range 6 {
				n, x, y := nodes[i%3], nodes[(i+1)%3], nodes[(i+2)%3]
				old, others := n.Sender(), senders(x, y)
				end(n)
				awaitLeases(t, n.restart(x))
				n.has("q")
				equal(t, "old incarnation ended", n.table.Ended(old), true)
				equal(t, "the others' incarnations", senders(x, y), others)
			}
			equal(t, "cold start", c.table.ColdStart(), 0)
		})
	}
}

func TestRestartOfAllIsOneColdStart(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	a.must(durable("kept"))
	a.must(transient("lost"))
	a.kill(b, c)

	b.start()
	c.start()
	awaitLeases(t, b, c)
	equal(t, "transient queue", b.queue("lost"), nil)
	cold := b.table.ColdStart()
	b.must(transient("since"))

	awaitLeases(t, a.start())
	a.has("kept", "since")
	equal(t, "cold start", a.table.ColdStart(), cold)
}

func TestRestartOfTwoIsNoColdStart(t *testing.T) {
	t.Parallel()
	a, b, survivor := trio(t)
	a.must(transient("q"))
	life := survivor.Sender()
	a.kill(b)
	eventually(t, "the survivor's lease lapses", func() bool { return !survivor.Leased() })

	a.start()
	b.start()
	awaitLeases(t, a, b, survivor)
	a.has("q")
	equal(t, "the survivor's incarnation", survivor.Sender(), life)
}

func TestCutOffNodeLosesItsLeaseAndRejoins(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"leader", "follower"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			victim, b, c := trio(t)
			if role == "follower" {
				victim, b = b, victim
			}
			old, others := victim.Sender(), senders(b, c)
			exclusive := transient("exclusive")
			exclusive.Owner = topology.Owner{Sender: old, Connection: 1}
			victim.must(exclusive)
			equal(t, "its only node", b.queue("exclusive").Founders, []ids.Node{old.Node})

			victim.gossip.SetReceiver(deaf{})
			mend := victim.cut(b, c)
			b.must(durable("meanwhile"))
			equal(t, "a lease without the change", victim.Leased(), false)
			eventually(t, "its incarnation ends", func() bool { return b.table.Ended(old) })
			equal(t, "exclusive queue", b.queue("exclusive"), nil)

			victim.gossip.SetReceiver(victim.feed)
			mend()
			awaitLeases(t, victim)
			victim.has("meanwhile")
			equal(t, "a new incarnation", victim.Sender().Incarnation > old.Incarnation, true)
			equal(t, "the others' incarnations", senders(b, c), others)
		})
	}
}

func TestNodeThatCannotReachTheLeaderIsRelayed(t *testing.T) {
	t.Parallel()
	leader, b, c := trio(t)
	lives := senders(leader, b, c)
	b.cut(leader)
	// Sixteen renewals take longer than an incarnation lasts without any.
	for range 16 {
		last := b.lastGrant.Load()
		eventually(t, "the lease is renewed", func() bool { return b.lastGrant.Load() != last })
	}
	b.must(durable("q"))
	equal(t, "incarnations", senders(leader, b, c), lives)
}

func TestRestartOfAllVotersIsNoColdStartWhileAnotherMemberRuns(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	d := joined(t, "d", a)
	a.must(transient("q"))
	life := d.Sender()
	a.kill(b, c)

	awaitLeases(t, a.start(), b.start(), c.start(), d)
	a.has("q")
	equal(t, "the running member's incarnation", d.Sender(), life)
}
