package node

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

func (n *Node) openJournal() {
	n.journal = event.Open(event.Config{
		Node: n.Name(), FS: vfs.OS, Dir: n.config.Data, Mesh: n.mesh, Logger: n.logger, Version: n.table.Version,
		Now: func() time.Time { return n.clock.Now().Add(n.clock.Correction()) },
	})
	n.atClose(func() error { n.journal.Close(); return nil })
}

// witness turns what befalls the nodes into events. It belongs to one goroutine.
type witness struct {
	node        *Node
	incarnation ids.Incarnation
	members     []topology.Member // as they were when last seen with a lease
	alarms      map[string]bool
}

func (n *Node) watchNodes() error {
	var changed wake.Signal
	n.cluster.Watch(changed.Fire)
	n.alarms.Watch(changed.Fire)
	n.table.Watch(func(notice topology.Notice) {
		if notice.Members || notice.Reset {
			changed.Fire()
		}
	})
	ctx, cancel := context.WithCancel(context.Background())
	var tasks wake.Tasks
	tasks.Go(func() {
		w := witness{node: n, alarms: map[string]bool{}}
		changed.Await(ctx, func() bool { w.lookAtAlarms(); w.lookAtMembers(); return false })
	})
	n.atClose(func() error { cancel(); tasks.Wait(); return nil })
	return nil
}

func (n *Node) emit(kind event.Kind, member string, details amqp.Table) {
	n.broker.Emit(event.Actor{}, event.Event{Kind: kind, Name: member, Details: details})
}

func (w *witness) lookAtAlarms() {
	n := w.node
	memory, disk := n.alarms.Own()
	for source, raised := range map[string]bool{"memory": memory, "disk": disk} {
		if kind := event.AlarmCleared; raised != w.alarms[source] {
			if w.alarms[source] = raised; raised {
				kind = event.AlarmSet
			}
			n.emit(kind, n.Name(), amqp.Table{"source": source, "node": n.Name()})
		}
	}
}

// lookAtMembers waits for a lease, or a node that catches up would report the past as news.
func (w *witness) lookAtMembers() {
	n := w.node
	if !n.cluster.Leased() {
		return
	}
	before, now := w.members, n.table.Members()
	if own := n.cluster.Sender().Incarnation; own != w.incarnation && own != 0 {
		n.emit(event.NodeUp, n.Name(), amqp.Table{"version": n.config.Version})
		w.incarnation, before = own, nil // The others have seen what it missed.
	}
	w.members = now
	for _, was := range before {
		is, stays := n.table.Member(was.ID)
		switch {
		case !w.speaksOf(was.ID):
		case !stays && was.Leaving:
			n.emit(event.NodeRemoved, was.Name, nil)
		case stays && was.Live && (!is.Live || is.Incarnation != was.Incarnation):
			n.emit(event.NodeDown, was.Name, nil)
		}
	}
}

// speaksOf reports whether this is the one node to tell of another: the first of the rest that runs.
func (w *witness) speaksOf(other ids.Node) bool {
	first := slices.IndexFunc(w.members, func(m topology.Member) bool { return m.ID != other && m.Live && w.node.mesh.Reachable(m.ID) })
	return first >= 0 && w.members[first].ID == w.node.directory.Node()
}
