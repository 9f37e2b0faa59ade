package leader

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/cluster/internal/placement"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// queuedJobs bounds the jobs that wait for a commit, and those in one. Further requests block.
	queuedJobs = 1024
	// entryBytes closes an entry to further jobs.
	entryBytes = 256 << 10
	// gatherTime is how long a renewal waits for the other nodes' renewals, to share their commit.
	gatherTime = 20 * time.Millisecond
	// stallTime without a commit means that the leader was held up itself, and its silent peers may not be.
	stallTime = time.Second
)

// job is a request's part in a commit.
type job struct {
	proposals []*clusterpb.Proposal
	// declare is the last proposal's change, if that is a queue to be placed.
	declare *topology.DeclareQueue
	mandate *topology.Mandate // of that declaration
	// admits is the process whose incarnation the job begins, if any.
	admits *clusterpb.Origin
	// patient jobs can wait for gatherTime.
	patient bool
	// committed runs on the committing goroutine, with the outcome of the last proposal.
	committed func(*clusterpb.Outcome) *clusterpb.Reply
	reply     chan *clusterpb.Reply
}

// run has a job committed in an entry begun after this call.
func (r *Leader) run(ctx context.Context, j *job) (*clusterpb.Reply, error) {
	j.reply = make(chan *clusterpb.Reply, 1)
	select {
	case r.jobs <- j:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case reply := <-j.reply:
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// answer is the usual end of a job. A proposal that has no outcome has nobody waiting for it.
func answer(outcome *clusterpb.Outcome) *clusterpb.Reply {
	if outcome == nil {
		return later()
	}
	return done(outcome)
}

// decide commits changes that are the leader's own idea.
func (r *Leader) decide(ctx context.Context, changes ...topology.Change) (*clusterpb.Reply, error) {
	j := &job{committed: answer}
	for _, change := range changes {
		j.proposals = append(j.proposals, catalog.Propose(change))
	}
	return r.run(ctx, j)
}

// commitJobs needs no clock of its own: the leader's renewals bring it round several times a second.
func (r *Leader) commitJobs() {
	defer r.end()
	previous := time.Now()
	var rise formatRise
	for {
		jobs := r.gather()
		if jobs == nil {
			return
		}
		now := time.Now()
		if now.Sub(previous) > stallTime {
			for _, member := range r.table.Members() {
				r.grants.Reprieve(member.ID, now.Add(lease.Grace))
			}
		}
		previous = now
		if r.commit(append(r.withoutOutdated(jobs), r.endOverdue(now)...)) != nil || r.raiseFormat(&rise) != nil {
			return
		}
	}
}

// gather takes all jobs that are waiting. It returns nil when the leader is over.
func (r *Leader) gather() (jobs []*job) {
	var patience <-chan time.Time
	size, hurried := 0, false
	for len(jobs) < queuedJobs && size < entryBytes && (!hurried || len(r.jobs) > 0) {
		select {
		case j := <-r.jobs:
			jobs = append(jobs, j)
			for _, proposal := range j.proposals {
				size += len(proposal.Change)
			}
			hurried = hurried || !j.patient || len(jobs) >= r.grants.Holders(time.Now())
			if !hurried && patience == nil {
				patience = time.After(gatherTime)
			}
		case <-patience:
			hurried = true
		case <-r.ctx.Done():
			return nil
		}
	}
	return jobs
}

func (r *Leader) commit(jobs []*job) error {
	r.place(jobs)
	var proposals []*clusterpb.Proposal
	for _, j := range jobs {
		proposals = append(proposals, j.proposals...)
	}
	commit, err := r.Catalog.Commit(proposals)
	if err != nil {
		return err
	}
	if commit.Term != r.term {
		return errDeposed // Another leader may have granted leases in between.
	}
	r.version.Store(uint64(commit.First-1) + uint64(len(commit.Changes)))
	if len(commit.Changes) > 0 {
		r.Feed.Publish(commit.First, commit.Changes)
	}
	taken := 0
	for _, j := range jobs {
		var outcome *clusterpb.Outcome
		if taken += len(j.proposals); len(j.proposals) > 0 {
			outcome = commit.Outcomes[taken-1]
		}
		j.reply <- j.committed(outcome)
	}
	return nil
}

// place chooses the nodes of the queues in one entry, each in view of those before it.
func (r *Leader) place(jobs []*job) {
	var members []*placement.Member
	for _, j := range jobs {
		if j.declare == nil {
			continue
		}
		if members == nil {
			members = r.members()
		}
		if owner := j.declare.Owner.Sender.Node; owner != 0 {
			j.declare.Nodes = []ids.Node{owner}
		} else {
			j.declare.Nodes = placement.Place(members)
		}
		j.proposals[len(j.proposals)-1].Change = topology.MarshalChange(j.placed())
	}
}

func (j *job) placed() topology.Change {
	if j.mandate == nil {
		return *j.declare
	}
	return topology.Mandated{Mandate: *j.mandate, Change: *j.declare}
}

func (r *Leader) members() (members []*placement.Member) {
	for _, member := range r.table.Members() {
		replicas, leads := r.table.Load(member.ID)
		members = append(members, &placement.Member{
			Member: member, Up: member.Live && r.Network.Reachable(member.ID), Replicas: replicas, Leads: leads,
		})
	}
	return members
}

// propose commits a node's change and waits until it is safe to tell a client.
func (r *Leader) propose(ctx context.Context, origin *clusterpb.Origin, received *clusterpb.Proposal) (*clusterpb.Reply, error) {
	proposal := proto.CloneOf(received) // Placement changes it, and a caller on this node still holds it.
	change, err := topology.UnmarshalChange(proposal.Change)
	if err != nil {
		return refuse(err), nil
	}
	if needed := topology.FormatNeeded(change); needed > r.table.Format() {
		return refuse(r.RefuseFormat(needed)), nil
	}
	j := &job{proposals: []*clusterpb.Proposal{proposal}, committed: answer}
	var reply *clusterpb.Reply
	if mandated, ok := change.(topology.Mandated); ok {
		j.mandate = &mandated.Mandate
	}
	switch change := topology.Bare(change).(type) {
	case topology.BeginIncarnation:
		return r.admit(ctx, origin, change, proposal)
	case topology.RemoveMember:
		reply, err = r.remove(ctx, change.Node, j)
	case topology.DeclareQueue:
		j.declare = &change
		reply, err = r.run(ctx, j)
	default:
		reply, err = r.run(ctx, j)
	}
	if err != nil || reply.Outcome == nil || reply.Outcome.Code != 0 {
		return reply, err
	}
	return r.settle(ctx, reply.Outcome)
}
