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
func (l *Leader) run(ctx context.Context, j *job) (*clusterpb.Reply, error) {
	j.reply = make(chan *clusterpb.Reply, 1)
	select {
	case l.jobs <- j:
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
func (l *Leader) decide(ctx context.Context, changes ...topology.Change) (*clusterpb.Reply, error) {
	j := &job{committed: answer}
	for _, change := range changes {
		j.proposals = append(j.proposals, catalog.Propose(change))
	}
	return l.run(ctx, j)
}

// commitJobs needs no clock of its own: the leader's renewals bring it round several times a second.
func (l *Leader) commitJobs() {
	defer l.end()
	previous := time.Now()
	var rise formatRise
	for {
		jobs := l.gather()
		if jobs == nil {
			return
		}
		now := time.Now()
		if now.Sub(previous) > stallTime {
			for _, member := range l.table.Members() {
				l.grants.Reprieve(member.ID, now.Add(lease.Grace))
			}
		}
		previous = now
		if l.commit(append(l.withoutOutdated(jobs), l.endOverdue(now)...)) != nil || l.raiseFormat(&rise) != nil {
			return
		}
	}
}

// gather takes all jobs that are waiting. It returns nil once the term is over.
func (l *Leader) gather() (jobs []*job) {
	var patience <-chan time.Time
	size, hurried := 0, false
	for len(jobs) < queuedJobs && size < entryBytes && (!hurried || len(l.jobs) > 0) {
		select {
		case j := <-l.jobs:
			jobs = append(jobs, j)
			for _, proposal := range j.proposals {
				size += len(proposal.Change)
			}
			hurried = hurried || !j.patient || len(jobs) >= l.grants.Holders(time.Now())
			if !hurried && patience == nil {
				patience = time.After(gatherTime)
			}
		case <-patience:
			hurried = true
		case <-l.ctx.Done():
			return nil
		}
	}
	return jobs
}

func (l *Leader) commit(jobs []*job) error {
	l.place(jobs)
	var proposals []*clusterpb.Proposal
	for _, j := range jobs {
		proposals = append(proposals, j.proposals...)
	}
	commit, err := l.Catalog.Commit(proposals)
	if err != nil {
		return err
	}
	if commit.Term != l.term {
		return errDeposed // Another leader may have granted leases in between.
	}
	l.version.Store(uint64(commit.First-1) + uint64(len(commit.Changes)))
	if len(commit.Changes) > 0 {
		l.Feed.Publish(commit.First, commit.Changes)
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
func (l *Leader) place(jobs []*job) {
	var members []*placement.Member
	for _, j := range jobs {
		if j.declare == nil {
			continue
		}
		if members == nil {
			members = l.members()
		}
		if owner := j.declare.Owner.Sender.Node; owner != 0 {
			j.declare.Nodes = []ids.Node{owner}
		} else {
			j.declare.Nodes = placement.Place(members, l.table.SizeOf(*j.declare))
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

func (l *Leader) members() (members []*placement.Member) {
	for _, member := range l.table.Members() {
		replicas, leads := l.table.Load(member.ID)
		members = append(members, &placement.Member{
			Member: member, Up: member.Live && l.Network.Reachable(member.ID), Replicas: replicas, Leads: leads,
		})
	}
	return members
}

// propose commits a node's change and waits until it is safe to tell a client.
func (l *Leader) propose(ctx context.Context, origin *clusterpb.Origin, received *clusterpb.Proposal) (*clusterpb.Reply, error) {
	proposal := proto.CloneOf(received) // Placement changes it, and a caller on this node still holds it.
	change, err := topology.UnmarshalChange(proposal.Change)
	if err != nil {
		return refuse(err), nil
	}
	if needed := topology.FormatNeeded(change); needed > l.table.Format() {
		return refuse(l.RefuseFormat(needed)), nil
	}
	j := &job{proposals: []*clusterpb.Proposal{proposal}, committed: answer}
	var reply *clusterpb.Reply
	if mandated, ok := change.(topology.Mandated); ok {
		j.mandate = &mandated.Mandate
	}
	switch change := topology.Bare(change).(type) {
	case topology.BeginIncarnation:
		return l.admit(ctx, origin, change, proposal)
	case topology.RemoveMember:
		reply, err = l.remove(ctx, change.Node, j)
	case topology.DeclareQueue:
		j.declare = &change
		reply, err = l.run(ctx, j)
	default:
		reply, err = l.run(ctx, j)
	}
	if err != nil || reply.Outcome == nil || reply.Outcome.Code != 0 {
		return reply, err
	}
	return l.settle(ctx, reply.Outcome)
}
