package cluster

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
)

func TestFoundersStartInAnyOrder(t *testing.T) {
	t.Parallel()
	for _, order := range [][3]int{{0, 1, 2}, {2, 1, 0}, {1, 2, 0}} {
		t.Run(fmt.Sprint(order), func(t *testing.T) {
			t.Parallel()
			nodes := founders(t, 3)
			first, second := nodes[order[0]].start(), nodes[order[1]].start()
			eventually(t, "the first two meet", func() bool { return len(first.Status().Members) == 2 })
			equal(t, "cluster of two", first.Status().Cluster+second.Status().Cluster, "")

			nodes[order[2]].start()
			first.must(durable("q"))
			equal(t, "replicas of the first queue", len(first.queue("q").Replicas), 3)
			awaitVoters(t, nodes...)
			awaitSameTables(t, nodes...)
			equal(t, "cluster", second.Status().Cluster, first.Status().Cluster)
			equal(t, "cold start", first.table.ColdStart(), 0)
			equal(t, "level of the first queue", first.queue("q").Format, format.Highest)
		})
	}
}

func TestSixFoundersHaveFiveVoters(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 6)
	for _, n := range nodes {
		n.join = n.join[:1] // One common address is enough.
		n.start()
	}
	awaitLeases(t, nodes...)
	awaitSameTables(t, nodes...)
	equal(t, "members", len(nodes[5].table.Members()), 6)
	eventually(t, "all know of five voters", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return len(n.voters()) != 5 })
	})

	// A founder without a vote has only the catalog's first entries, which would recover to a blank table.
	spare := nodes[slices.IndexFunc(nodes, func(n *node) bool { return !slices.Contains(n.voters(), n.id()) })]
	spare.stop()
	_, err := recoverFrom(t, spare.path)
	refused(t, err, "one of its voters")
}

func TestJoinListMayHaveSpacesAndEmptyItems(t *testing.T) {
	t.Parallel()
	a, b := newNode(t, "a").start(), newNode(t, "b")
	b.join = []string{" " + a.GossipAddress() + "\r", ""}
	awaitLeases(t, b.start())
	equal(t, "cluster", b.Status().Cluster, a.Status().Cluster)
}

func TestNodesThatCannotFoundSayWhy(t *testing.T) {
	t.Parallel()
	cases := map[string]func(a, b *node){
		"give all the same":        func(_, b *node) { b.expect = 3 },
		"two nodes are named":      func(a, b *node) { b.name = a.name },
		"start them all with":      func(a, b *node) { a.expect, b.expect = 0, 0 },
		"start exactly that many":  func(a, b *node) { a.expect, b.expect = 3, 3 },
		"different cluster secret": func(_, b *node) { b.secret += " and more" },
	}
	pairs := map[string][]*node{}
	for want, spoil := range cases {
		pair := founders(t, 2)
		spoil(pair[0], pair[1])
		pairs[want] = []*node{pair[0].start(), pair[1].start()}
	}
	for want, pair := range pairs {
		pair[0].awaitLog(want)
		equal(t, want, pair[0].Status().Cluster+pair[1].Status().Cluster, "")
	}
}

func TestNodeWithWrongSecretStaysOut(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	b := newNode(t, "b", a)
	b.secret = "another secret altogether"
	b.start().awaitLog("set TREFOIL_SECRET to the same text")
	equal(t, "members", len(a.Status().Members), 1)
	equal(t, "cluster", b.Status().Cluster, "")
}

func TestTwoClustersDoNotMerge(t *testing.T) {
	t.Parallel()
	a, b := newNode(t, "a").start(), newNode(t, "b").start()
	a.must(durable("of a"))
	b.must(durable("of b"))
	b.stop()
	b.restart(a).awaitLog("belongs to another cluster")
	awaitLeases(t, b)
	b.has("of b")
	equal(t, "a's queue on b", b.queue("of a"), nil)
	equal(t, "members", len(a.Status().Members)+len(b.Status().Members), 2)
}

func TestStartNamesCauseAndRemedy(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	running, stopped := newNode(t, "running").start(), newNode(t, "stopped").start()
	stopped.stop()

	for _, c := range []struct {
		spoil         func(*node)
		cause, remedy string
	}{
		{func(n *node) { n.listen = taken.Addr().String() }, "address already in use", "--gossip"},
		{func(n *node) { n.path = running.path }, "in use by another process", "--data"},
		{func(n *node) { n.path = stopped.path }, `belongs to node "stopped"`, "--name"},
		{func(n *node) { n.path = stopped.path + "/identity" }, "not a directory", "--data"},
		{func(n *node) { n.join = []string{"no-port"} }, `"no-port"`, "HOST:PORT"},
		{func(n *node) { n.join = []string{"127.0.0.1:port"} }, `"127.0.0.1:port"`, "HOST:PORT"},
		{func(n *node) { n.name = "two\nlines" }, "not valid", "printable"},
		{func(n *node) { n.expect = -1 }, "--expect is -1", "number of nodes"},
	} {
		n := newNode(t, "new")
		c.spoil(n)
		refused(t, n.tryStart(), c.cause, c.remedy)
	}
}

func TestEmptiedNodesThatStartFirstFoundNothing(t *testing.T) {
	t.Parallel()
	keeper, b, c := trio(t)
	id := keeper.Status().Cluster
	keeper.kill(b, c)
	b.wipe()
	c.wipe()
	b.start()
	c.start().awaitLog("no answer from")
	equal(t, "cluster", b.Status().Cluster+c.Status().Cluster, "")

	keeper.start()
	eventually(t, "they enter the old cluster", func() bool { return b.Status().Cluster == id && c.Status().Cluster == id })
	keeper.awaitLog("recover from a survivor")
	equal(t, "a lease without a majority", keeper.Leased() || b.Leased() || c.Leased(), false)
}

func TestEmptiedFirstNodeIsCalledBackWithoutJoin(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a")
	a.listen = freeAddress(t)
	a.start().must(durable("q"))
	b, c := joined(t, "b", a), joined(t, "c", a)
	awaitVoters(t, a, b, c)

	a.kill()
	a.wipe()
	awaitLeases(t, a.start())
	equal(t, "cluster", a.Status().Cluster, b.Status().Cluster)
	a.has("q")
}
