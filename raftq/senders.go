package raftq

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/sender"
)

// senders connects the node's senders to the leaders of their queues. It implements sender.Host.
type senders struct {
	*env
	peers     *peers
	replicas  *replicas
	elections *elections
	recovery  *recovery

	pool        *sender.Pool
	deadLetters atomic.Pointer[func(ids.Queue, ids.Incarnation, queue.Sender, []queue.DeadLetter)]
}

func (ss *senders) Format() format.Level { return ss.table.Format() }

func (ss *senders) Epoch(id ids.Queue) ids.Version {
	if q := ss.table.QueueByID(id); q != nil {
		return q.Epoch
	}
	return 0
}

func (ss *senders) AwaitsAcks(id ids.Queue) bool {
	q := ss.table.QueueByID(id)
	return q != nil && (q.Behaviour.Settings.OrderBy != "" || q.Behaviour.Settings.ShareLimit.Set)
}

func (ss *senders) Ended(id sender.ID) error {
	switch q := ss.table.QueueByID(id.Queue); {
	case id.Sender.Incarnation == 0 || id.Sender != ss.cluster.Sender():
		return queue.ErrIncarnationEnded
	case ss.deleted(id.Queue):
		return queue.ErrGone
	case q != nil && q.Epoch != id.Epoch:
		return queue.ErrRestarted
	case q != nil && ss.recovery.undecided.has(q):
		return queue.ErrUndecided
	}
	return nil
}

func (ss *senders) Send(id sender.ID, leader ids.Node, commands sender.Commands) bool {
	if q := ss.table.QueueByID(id.Queue); q != nil && !q.IsStream() {
		ss.commits.Add(1)
	}
	return ss.peers.send(leader, &queuepb.Envelope{Queue: uint64(id.Queue), Body: &queuepb.Envelope_Commands{Commands: &queuepb.Commands{
		Incarnation: uint64(id.Sender.Incarnation), QueueEpoch: uint64(id.Epoch), Format: uint32(ss.table.Format()),
		Resume: commands.Resume, EventsSeen: commands.EventsSeen,
	}}}, commands.Batches...)
}

func (ss *senders) Locate(q ids.Queue) { ss.elections.search(q, forClient) }

func (ss *senders) Load(ctx context.Context, id sender.ID, deliveries []queue.Delivery) ([][]byte, error) {
	payloads, err := ss.load(ctx, id, deliveries, true)
	if err != nil {
		return nil, err
	}
	// After a stall the cluster may have given this node up, and its messages to other consumers.
	if !ss.changed.Await(ctx, func() bool { return ss.cluster.Leased() || ss.Ended(id) != nil }) {
		return nil, ctx.Err()
	}
	if id.Sender != ss.cluster.Sender() {
		return nil, queue.ErrIncarnationEnded
	}
	return payloads, nil
}

func (ss *senders) Peek(ctx context.Context, id sender.ID, deliveries []queue.Delivery) ([][]byte, error) {
	return ss.load(ctx, id, deliveries, false)
}

func (ss *senders) DeadLetters(s *sender.Sender, letters []queue.DeadLetter) {
	for i := range letters {
		letters[i].DiedAt = ss.dateOf(letters[i].DiedAt)
	}
	if forward := ss.deadLetters.Load(); forward != nil {
		(*forward)(s.ID().Queue, s.ID().Sender.Incarnation, s, letters)
	}
}

// sender returns the live incarnation's sender with a queue, or nil.
func (ss *senders) live(q ids.Queue) *sender.Sender {
	if !ss.active.Load() {
		return nil
	}
	return ss.pool.Existing(q, ss.cluster.Sender().Incarnation)
}

func (ss *senders) takeCommands(from ids.Node, q ids.Queue, commands *queuepb.Commands, batches [][]byte) {
	r := ss.replicas.existing(q)
	if r == nil || !r.dormancy.dormant() || !r.hold(func() { ss.passToLeader(from, q, commands, batches) }) {
		ss.passToLeader(from, q, commands, batches)
	}
}

func (ss *senders) passToLeader(from ids.Node, q ids.Queue, commands *queuepb.Commands, batches [][]byte) {
	identity := ids.Sender{Node: from, Incarnation: ids.Incarnation(commands.Incarnation)}
	lead := ss.replicas.leaderOf(q)
	// A table older than the sender may lack a cold start, which has to come before its commands.
	if lead == nil || ss.table.Version() < ids.Version(identity.Incarnation) || lead.group.declared.Epoch != ids.Version(commands.QueueEpoch) ||
		!lead.accept(identity, format.Level(commands.Format), batches) {
		ss.peers.redirect(from, q)
	} else if commands.Resume {
		lead.tell(func(m *machine.Machine) []report { return lead.reporter.resend(m, identity, commands.EventsSeen) })
	}
}

func (p *peers) redirect(node ids.Node, q ids.Queue) {
	p.send(node, &queuepb.Envelope{Queue: uint64(q), Body: &queuepb.Envelope_Redirect{Redirect: &queuepb.Redirect{}}})
}

func (ss *senders) takeRedirect(from ids.Node, q ids.Queue) {
	if s := ss.live(q); s != nil {
		s.LeaderLost(from)
	}
}

func (ss *senders) takeEvents(from ids.Node, q ids.Queue, e *queuepb.Events, blobs [][]byte) {
	if !ss.active.Load() {
		return
	}
	// A queue begins the exchange when it hands its dead letters to its leader's node.
	identity := ids.Sender{Node: ss.self, Incarnation: ids.Incarnation(e.Incarnation)}
	s := ss.pool.Sender(q, identity)
	if s.ID().Epoch != ids.Version(e.QueueEpoch) {
		return
	}
	if declared := ss.table.QueueByID(q); declared != nil && ss.recovery.undecided.has(declared) {
		ss.recovery.undecided.add(declared, identity.Incarnation)
		ss.elections.search(q, inBackground) // It may have a leader after all.
	}
	events := sender.Events{Leader: from, Term: e.Term, Applied: e.Applied, After: e.After, Last: e.Last}
	if len(blobs) > 0 {
		events.Encoded = blobs[0]
	}
	if err := s.Receive(events); err != nil {
		// Nobody can say any more what this node's clients hold or were promised.
		if errors.Is(err, sender.ErrHistoryLost) {
			ss.logger.Error("a queue no longer knows this node's commands; closing all clients", ss.describe(q))
		} else {
			ss.logger.Error("a queue's events are unreadable; closing all clients", ss.describe(q), "error", err)
		}
		ss.tasks.Go(func() { ss.cluster.Resign(identity.Incarnation) })
	}
}
