package event

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

// network joins the nodes that are up.
type network struct {
	mu    sync.Mutex
	nodes map[ids.Node]*node
}

type node struct {
	*Journal
	network   *network
	id        ids.Node
	disk      *crashfs.FS
	up        bool
	handler   peer.Handler
	responder peer.Responder
	watcher   func(ids.Node, bool)
}

func (n *node) Handle(_ peer.Topic, h peer.Handler)    { n.handler = h }
func (n *node) Respond(_ peer.Topic, r peer.Responder) { n.responder = r }
func (n *node) Watch(w func(ids.Node, bool))           { n.watcher = w }

func (n *node) Peers() (peers []ids.Node) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	for id, other := range n.network.nodes {
		if id != n.id && other.up && n.up {
			peers = append(peers, id)
		}
	}
	return peers
}

func (n *node) Send(to ids.Node, _ peer.Topic, m peer.Message) bool {
	n.network.nodes[to].handler(n.id, m)
	return true
}

func (n *node) Call(ctx context.Context, to ids.Node, _ peer.Topic, m peer.Message) (peer.Message, error) {
	return n.network.nodes[to].responder(ctx, n.id, m)
}

func (n *node) start() {
	n.Journal = Open(Config{FS: n.disk, Dir: "data", Mesh: n, Logger: slog.New(slog.DiscardHandler), Now: time.Now, Version: func() ids.Version { return 1 }})
}

func (n *node) connect(up bool) {
	n.network.mu.Lock()
	n.up = up
	n.network.mu.Unlock()
	for _, id := range n.Peers() {
		n.watcher(id, true)
		n.network.nodes[id].watcher(n.id, true)
	}
	time.Sleep(time.Second)
}

func (n *node) deletes(name string) {
	n.Add(Event{Kind: QueueDeleted, Name: name})
	time.Sleep(time.Second)
}

func (n *node) names(ctx context.Context) string {
	var names []string
	for _, r := range n.List(ctx, func(*Record) bool { return true }) {
		names = append(names, r.Name)
	}
	return strings.Join(names, " ")
}

func simulate(t *testing.T, story func(t *testing.T, a, b, c *node)) {
	synctest.Test(t, func(t *testing.T) {
		all := &network{nodes: map[ids.Node]*node{}}
		for id := range ids.Node(3) {
			all.nodes[id] = &node{network: all, id: id, disk: crashfs.New(), up: true}
		}
		for _, n := range all.nodes {
			if err := n.disk.MakeDir("data"); err != nil {
				t.Fatal(err)
			}
			n.start()
			t.Cleanup(func() { n.Close() })
		}
		story(t, all.nodes[0], all.nodes[1], all.nodes[2])
	})
}

func TestTheListIsOneAfterAPartitionAndOutlivesItsAuthors(t *testing.T) {
	simulate(t, func(t *testing.T, a, b, c *node) {
		a.deletes("1")
		c.connect(false)
		c.deletes("2")
		a.deletes("3")
		a.connect(false)
		c.connect(true)
		for _, n := range []*node{b, c} {
			n.connect(false)
			n.Close()
			if n.start(); n.names(t.Context()) != "1 2 3" {
				t.Errorf("alone and restarted, a node has %q", n.names(t.Context()))
			}
		}
	})
}

func TestAReaderSeesAPeersEventAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, a, b, _ *node) {
		for _, name := range []string{"1", "2"} {
			if a.Add(Event{Kind: QueueDeleted, Name: name}); !strings.HasSuffix(b.names(t.Context()), name) {
				t.Errorf("%s is missing", name)
			}
		}
	})
}

func TestDamageIsMendedFromThePeers(t *testing.T) {
	simulate(t, func(t *testing.T, a, b, _ *node) {
		for _, name := range []string{"1", "2", "3"} {
			a.deletes(name)
		}
		b.connect(false)
		b.Close()
		f, err := b.disk.Open("data/"+fileName, vfs.Existing)
		if err != nil {
			t.Fatal(err)
		}
		size, _ := f.Size()
		if _, err := f.WriteAt([]byte("??"), size/2); err != nil {
			t.Fatal(err)
		}
		if b.start(); b.names(t.Context()) != "1" {
			t.Errorf("the damaged file gave %q", b.names(t.Context()))
		}
		b.connect(true)
		b.connect(false)
		b.Close()
		if b.start(); b.names(t.Context()) != "1 2 3" {
			t.Errorf("the mended file gave %q", b.names(t.Context()))
		}
	})
}

func TestAFloodPushesOutOnlyItsOwnSort(t *testing.T) {
	simulate(t, func(t *testing.T, a, b, _ *node) {
		a.deletes("precious")
		for i := range 3 * MaxRecords {
			a.Add(Event{Kind: []Kind{LoginFailed, QueueDeleted}[i%2], VHost: "noisy", Name: fmt.Sprint(i), Details: amqp.Table{"kept": true, "large": strings.Repeat("x", 2000)}})
			time.Sleep(time.Millisecond)
		}
		for _, n := range []*node{a, b} {
			records := n.List(t.Context(), func(*Record) bool { return true })
			last := records[len(records)-1]
			if len(records) > MaxRecords || len(records) < trimmedRecords || records[0].Name != "precious" || last.Name != fmt.Sprint(3*MaxRecords-1) ||
				!slices.Equal(last.Details, amqp.SetFields(nil, amqp.Table{"kept": true})) {
				t.Errorf("%d records, from %+v to %+v", len(records), records[0], last)
			}
		}
	})
}
