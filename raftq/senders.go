package raftq

import (
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	session "github.com/trefoil-mq/trefoil/raftq/internal/sender"
)

// senderHost is the host as its senders see it.
type senderHost struct{ host *Host }

func (l senderHost) Epoch(id ids.Queue) ids.Version {
	if q := l.host.table.QueueByID(id); q != nil {
		return q.Epoch
	}
	return 0
}

func (l senderHost) Ended(id session.ID) error {
	h := l.host
	switch q := h.table.QueueByID(id.Queue); {
	case id.Sender.Incarnation == 0 || id.Sender != h.cluster.Sender():
		return queue.ErrIncarnationEnded
	case h.deleted(id.Queue):
		return queue.ErrGone
	case q != nil && q.Epoch != id.Epoch:
		return queue.ErrRestarted
	case q != nil && h.undecided.has(q):
		return queue.ErrUndecided
	}
	return nil
}

func (l senderHost) Send(id session.ID, leader ids.Node, commands session.Commands) bool {
	return l.host.send(leader, &queuepb.Envelope{Queue: uint64(id.Queue), Body: &queuepb.Envelope_Commands{Commands: &queuepb.Commands{
		Incarnation: uint64(id.Sender.Incarnation), QueueEpoch: uint64(id.Epoch), Format: uint32(l.host.table.Format()),
		Resume: commands.Resume, EventsSeen: commands.EventsSeen,
	}}}, commands.Batches...)
}

func (l senderHost) Locate(q ids.Queue) { l.host.search(q, forClient) }

func (l senderHost) Load(ctx context.Context, id session.ID, deliveries []queue.Delivery) ([][]byte, error) {
	payloads, err := l.host.load(ctx, id, deliveries, true)
	if err != nil {
		return nil, err
	}
	// After a stall the cluster may have given this node up, and its messages to other consumers.
	if h := l.host; !h.changed.Await(ctx, func() bool { return h.cluster.Leased() || l.Ended(id) != nil }) {
		return nil, ctx.Err()
	}
	if id.Sender != l.host.cluster.Sender() {
		return nil, queue.ErrIncarnationEnded
	}
	return payloads, nil
}

func (l senderHost) Peek(ctx context.Context, id session.ID, deliveries []queue.Delivery) ([][]byte, error) {
	return l.host.load(ctx, id, deliveries, false)
}

func (l senderHost) DeadLetters(s *session.Sender, letters []queue.DeadLetter) {
	for i := range letters {
		letters[i].DiedAt = l.host.dateOf(letters[i].DiedAt)
	}
	if forward := l.host.deadLetters.Load(); forward != nil {
		(*forward)(s.ID().Queue, s.ID().Sender.Incarnation, s, letters)
	}
}

// deleted reports whether the table has seen the queue come and go.
func (h *Host) deleted(q ids.Queue) bool {
	return h.table.Version() >= ids.Version(q) && h.table.QueueByID(q) == nil
}

// sender returns the live incarnation's sender with a queue, or nil.
func (h *Host) sender(q ids.Queue) *session.Sender {
	if !h.active.Load() {
		return nil
	}
	return h.senders.Existing(q, h.cluster.Sender().Incarnation)
}

func (h *Host) takeCommands(from ids.Node, q ids.Queue, commands *queuepb.Commands, batches [][]byte) {
	sender := ids.Sender{Node: from, Incarnation: ids.Incarnation(commands.Incarnation)}
	reign := h.leaderOf(q)
	// A table older than the sender may lack a cold start, which has to come before its commands.
	if reign == nil || h.table.Version() < ids.Version(sender.Incarnation) || reign.group.declared.Epoch != ids.Version(commands.QueueEpoch) ||
		!reign.accept(sender, format.Level(commands.Format), batches) {
		h.redirect(from, q)
	} else if commands.Resume {
		reign.resume(sender, commands.EventsSeen)
	}
}

func (h *Host) redirect(node ids.Node, q ids.Queue) {
	h.send(node, &queuepb.Envelope{Queue: uint64(q), Body: &queuepb.Envelope_Redirect{Redirect: &queuepb.Redirect{}}})
}

func (h *Host) takeRedirect(from ids.Node, q ids.Queue) {
	if s := h.sender(q); s != nil {
		s.LeaderLost(from)
	}
}

func (h *Host) takeEvents(from ids.Node, q ids.Queue, e *queuepb.Events, blobs [][]byte) {
	if !h.active.Load() {
		return
	}
	// A queue speaks first when it hands its dead letters to its leader's node.
	sender := ids.Sender{Node: h.self, Incarnation: ids.Incarnation(e.Incarnation)}
	s := h.senders.Sender(q, sender)
	if s.ID().Epoch != ids.Version(e.QueueEpoch) {
		return
	}
	if declared := h.table.QueueByID(q); declared != nil && h.undecided.has(declared) {
		h.undecided.add(declared, sender.Incarnation)
		h.search(q, inBackground) // It may have a leader after all.
	}
	events := session.Events{Leader: from, Term: e.Term, Applied: e.Applied, After: e.After, Last: e.Last}
	if len(blobs) > 0 {
		events.Encoded = blobs[0]
	}
	if err := s.Receive(events); err != nil {
		// Nobody can say any more what this node's clients hold or were promised.
		if errors.Is(err, session.ErrHistoryLost) {
			h.logger.Error("a queue no longer knows this node's commands; closing all clients", h.describe(q))
		} else {
			h.logger.Error("a queue's events are unreadable; closing all clients", h.describe(q), "error", err)
		}
		h.tasks.Go(func() { h.cluster.Resign(sender.Incarnation) })
	}
}
