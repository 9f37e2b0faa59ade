package raftq

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// A group whose majority is gone for good can never elect a leader again. The queue then begins a new
// epoch from the best copy that is left: by itself if that copy is known to hold every confirmed
// message, and otherwise only when a person has accepted the loss.

// recovery deals with such queues.
type recovery struct {
	*env
	peers     *peers
	replicas  *replicas
	senders   *senders
	undecided undecided
}

// survivor is what one node has left of a queue.
type survivor struct {
	node ids.Node
	*queuepb.Survivor
}

// lostMajority reports whether no election can succeed, and names the nodes that have not answered.
// If there are any, one of them may yet prove it wrong.
func (rc *recovery) lostMajority(q *topology.Queue, probes []probeResult) (lost bool, absent []ids.Node) {
	version := rc.table.Version()
	if rc.table.QueueByID(q.ID) != q || len(rc.candidates(probes)) > 0 {
		return false, nil
	}
	stays := func(r topology.Replica) bool {
		return r.Epoch > version || slices.Contains(q.Replicas, r) && rc.isMember(r.Node)
	}
	filled := slices.DeleteFunc(slices.Clone(probes), func(s probeResult) bool { return !s.Filled })
	voters := []topology.Replica{{Node: q.Origin.Node, Epoch: q.Epoch}} // who has yet to rebuild the queue, if anyone
	if len(filled) > 0 {
		voters = slices.MaxFunc(filled, compareLogs).voters
	}
	if majority(voters, stays) {
		return false, nil
	}
	for _, r := range q.Replicas {
		if rc.isMember(r.Node) && !slices.ContainsFunc(probes, func(s probeResult) bool { return s.Replica == r }) {
			absent = append(absent, r.Node)
		}
	}
	if len(absent) == 0 {
		return true, nil
	}
	return 2*(len(probes)-len(filled)) >= len(q.Replicas) && !slices.ContainsFunc(absent, rc.isLive), absent
}

// recover does what can be done for a queue that has no candidate. It reports whether the queue now
// awaits a decision.
func (rc *recovery) recover(q *topology.Queue, probes []probeResult) (undecided bool) {
	if r := rc.replicas.existing(q.ID); r != nil && r.mustRebuild() {
		r.rebuild()
		return false
	}
	lost, absent := rc.lostMajority(q, probes)
	if !lost {
		return false
	}
	if len(absent) == 0 && rc.table.Format() >= format.Second {
		restart, err := rc.planRestart(rc.ctx, q)
		if err != nil {
			return false
		}
		if restart.Origin.Whole {
			rc.submit(rc.ctx, restart)
			return false
		}
	}
	rc.awaitDecision(q)
	return true
}

func (rc *recovery) acceptLoss(ctx context.Context, id ids.Queue, user string) (accepted bool, err error) {
	for pause := (backoff{}); ; {
		q := rc.table.QueueByID(id)
		if q == nil {
			return false, nil
		}
		lost, absent := rc.lostMajority(q, rc.peers.probeAll(ctx, q))
		if len(absent) > 0 && lost {
			return false, errs.New(errs.Invalid,
				"queue '%s' in vhost '%s' may have a better copy on %s, which is down: start it, or remove it with --force first",
				q.Name, q.VHost, rc.names(absent))
		}
		if lost {
			if accepted, err = rc.restartAtLoss(ctx, q, user); accepted || err != nil {
				return accepted, err
			}
		} else if len(absent) == 0 && rc.table.QueueByID(id) == q {
			return false, ctx.Err()
		}
		if !pause.wait(ctx, nil) {
			return false, ctx.Err()
		}
	}
}

// restartAtLoss reports false if something changed meanwhile.
func (rc *recovery) restartAtLoss(ctx context.Context, q *topology.Queue, user string) (bool, error) {
	restart, err := rc.planRestart(ctx, q)
	if err != nil && rc.table.Format() >= format.Second {
		return false, ctx.Err()
	}
	if !restart.Origin.Whole {
		restart.Loss = topology.Acceptance{User: user, UnixMs: rc.dateOf(rc.now())}
	}
	result, err := rc.cluster.Submit(ctx, restart)
	if result.Changed && !restart.Origin.Whole {
		rc.logger.Warn("a person has accepted that a queue may lack confirmed messages", rc.describe(q.ID), "user", user)
	}
	return result.Changed, err
}

// planRestart asks every replica's node what it has left.
func (rc *recovery) planRestart(ctx context.Context, q *topology.Queue) (topology.RestartQueue, error) {
	restart := topology.RestartQueue{ID: q.ID, Was: q.Replicas}
	var all []survivor
	for _, replica := range q.Replicas {
		if !rc.isMember(replica.Node) {
			continue
		}
		reply, _, err := rc.peers.requestBulk(ctx, q.ID, replica, &queuepb.Envelope{Body: &queuepb.Envelope_Examine{Examine: &queuepb.Examine{}}})
		if err != nil {
			return restart, err
		}
		all, restart.Nodes = append(all, survivor{replica.Node, reply.Survivor}), append(restart.Nodes, replica.Node)
	}
	if len(all) == 0 {
		if restart.Nodes = rc.anyNodes(q.Size()); len(restart.Nodes) == 0 {
			return restart, errors.New("no node can take the queue")
		}
		restart.Origin.Node = restart.Nodes[0]
		return restart, nil
	}
	best := slices.MaxFunc(all, func(a, b survivor) int { return compareEnds(a.GetSound(), b.GetSound()) })
	restart.Origin = topology.Origin{
		Node: best.node, Index: best.GetSound().GetIndex(), Term: best.GetSound().GetTerm(), Whole: isWhole(best, all),
	}
	// One beyond the queue's size would be dropped, and the first should lead.
	restart.Nodes = slices.Insert(slices.DeleteFunc(restart.Nodes, func(n ids.Node) bool { return n == best.node }), 0, best.node)
	return restart, nil
}

// isWhole reports whether the best copy has every committed entry. Each of those was synced on a
// majority of the voters, so it is enough to know where the logs of any majority ended, and to have
// a log that is no worse. It is the argument of Raft's elections.
func isWhole(best survivor, all []survivor) bool {
	if best.GetSound() == nil || slices.ContainsFunc(all, func(r survivor) bool {
		return r.GetEnd().GetDiverged() && r.End.QueueEpoch >= best.Sound.QueueEpoch || compareEnds(r.GetEnd(), best.Sound) > 0
	}) {
		return false
	}
	known := func(r topology.Replica) bool {
		return slices.ContainsFunc(all, func(c survivor) bool { return c.node == r.Node && c.GetEnd().GetReplicaEpoch() == uint64(r.Epoch) })
	}
	configuration := raft.DecodeConfiguration(best.Configuration)
	voters := votersOf(configuration)
	if majority(voters, known) {
		return true
	}
	// Of two voters each has everything, unless the other has gone on alone or with a learner.
	intact := func(r topology.Replica) bool {
		return slices.ContainsFunc(all, func(c survivor) bool { return c.node == r.Node && c.Stays == uint64(r.Epoch) })
	}
	return best.Committed && len(voters) == 2 && slices.ContainsFunc(voters, func(v topology.Replica) bool { return known(v) && intact(v) }) &&
		!slices.ContainsFunc(configuration.Servers, func(s raft.Server) bool { return s.Suffrage != raft.Voter && !intact(replicaOf(s.ID)) })
}

func compareEnds(a, b *queuepb.End) int {
	return cmp.Or(cmp.Compare(a.GetQueueEpoch(), b.GetQueueEpoch()), cmp.Compare(a.GetTerm(), b.GetTerm()), cmp.Compare(a.GetIndex(), b.GetIndex()))
}
