package chaos

import (
	"errors"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// previousRelease is the commit that today's tree must be able to replace, one node at a time.
const previousRelease = "a927341"

// change restarts a node on another binary, or on today's if that is empty.
func (r *run) change(node int, binary string, flags ...string) {
	r.t.Helper()
	r.Node(node).Binary, r.Node(node).Flags = binary, flags
	r.strike("restart", node)
}

// awaitLeaders waits until each node has come to lead queues, so that each release does.
func (r *run) awaitLeaders() {
	for _, node := range r.Nodes() {
		eventually(r.t, node.Name()+" to lead", func() bool { return metric(r.t, node, "trefoil_elections_won_total") > 0 })
	}
	must(r.t, r.AwaitProgress(r.Nodes()...))
}

func TestRollingUpgrade(t *testing.T) {
	t.Parallel()
	old, err := testbed.BuildRelease(previousRelease)
	if errors.Is(err, testbed.ErrNoHistory) {
		t.Skip(err)
	}
	must(t, err)
	c := layOut(t, testbed.Config{Nodes: 3})
	for _, node := range c.Nodes() {
		node.Binary = old
	}
	must(t, c.StartAll())
	r := c.load(*firstSeed, nil)

	r.change(0, "")
	r.awaitLeaders()
	r.strike("kill", 1)
	r.change(1, "")
	r.awaitLeaders()
	awaitStatus(t, c.Node(0), "Format level: 1", "upgrade 'node3'")
	r.strike("kill", 0)

	r.change(2, "", "--hold-format")
	time.Sleep(watch)
	awaitStatus(t, c.Node(0), "Format level: 1", "restart 'node3' without --hold-format")
	r.change(1, old) // It goes back with all that it wrote as the new release.
	r.awaitLeaders()
	r.change(1, "")

	r.change(2, "")
	awaitStatus(t, c.Node(1), "Format level: 2")
	r.strike("kill", 1)

	late := c.Node(0)
	r.Load.Record(history.Event{Kind: history.Exposed, Node: late.Index(), Text: "going back too late"})
	must(t, late.Stop())
	late.Binary = old
	if must(t, late.Start()); late.Wait() == nil {
		t.Error("the previous release ran on data of a higher level")
	}
	expectText(t, late.Log(), "written by a newer release")
	late.Binary = ""
	c.revive(late)
	r.strike("restart", 0)
	r.check()
}
