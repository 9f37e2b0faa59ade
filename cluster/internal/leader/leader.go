package leader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/feed"
	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/cluster/internal/route"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// A holder that has not reported a version is nudged after firstNudge, then ever less often down to
// lastNudge, which is also how late its expiry can be noticed.
const (
	firstNudge = 10 * time.Millisecond
	lastNudge  = 40 * time.Millisecond
)

var errDeposed = errors.New("this node no longer leads the catalog")

// Config is what a leader works with.
type Config struct {
	Catalog *catalog.Catalog
	Feed    *feed.Feed
	Network *route.Network
	Logger  *slog.Logger
	// RefuseFormat explains why the cluster is below a level.
	RefuseFormat func(needed format.Level) error
}

// Leader is one term of leadership.
type Leader struct {
	Config
	table   *routing.Table // the catalog's own
	term    uint64
	began   time.Time
	version atomic.Uint64 // as of this leader's latest commit
	grants  *lease.Grants
	jobs    chan *job
	ctx     context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	// membersChanged wakes those who wait for an incarnation to begin.
	membersChanged wake.Signal
	// reconfiguring is taken for changes to the catalog's configuration.
	reconfiguring wake.Turn
}

// Begin starts the work of a node that Raft has made leader. It ends with ctx, or with End.
func Begin(ctx context.Context, config Config) (*Leader, error) {
	// Once an entry of our own is applied, so is everything that earlier leaders committed.
	commit, err := config.Catalog.Commit(nil)
	if err != nil {
		return nil, err
	}
	r := &Leader{
		Config: config, table: config.Catalog.Table(), term: commit.Term, began: time.Now(),
		grants: lease.NewGrants(), jobs: make(chan *job, queuedJobs),
	}
	r.version.Store(uint64(commit.First - 1))
	for _, member := range r.table.Members() {
		if member.Live {
			r.grants.Assume(member.ID, r.Catalog.BegunBy(member.ID), r.began)
		}
	}
	r.Feed.Seed(r.current(), r.Network.Self())
	r.ctx, r.end = context.WithCancel(ctx)
	r.workers.Go(r.commitJobs)
	r.workers.Go(r.keepVoters)
	r.workers.Go(r.keepBalance)
	return r, nil
}

// Announce tells every node in reach who leads.
func (l *Leader) Announce() {
	for _, node := range append(l.Network.Peers(), l.Network.Self()) {
		l.hint(lease.Laggard{Node: node})
	}
}

// Over is closed when the term has ended, which it does by itself on a failed commit.
func (l *Leader) Over() <-chan struct{} { return l.ctx.Done() }

// End ends the term and waits for its goroutines.
func (l *Leader) End() {
	l.end()
	l.workers.Wait()
}

func (l *Leader) current() ids.Version { return ids.Version(l.version.Load()) }

// Report takes a node's word that it has a version.
func (l *Leader) Report(via ids.Node, report *clusterpb.Report) {
	l.grants.Heard(report.Origin, via, ids.Version(report.Version))
}

// Handle answers a request that arrived from via.
func (l *Leader) Handle(ctx context.Context, via ids.Node, request *clusterpb.Request) *clusterpb.Reply {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()

	origin := request.GetOrigin()
	if l.Catalog.Removed(ids.Node(origin.GetNode())) {
		return expel("this node was removed from the cluster: to add it again, empty its data directory and start it with --join")
	}
	if refusal := l.expelOutdated(origin); refusal != nil {
		return refusal
	}
	if !l.grants.Heard(origin, via, ids.Version(request.GetRenew().GetVersion())) {
		return expel("the cluster knows a later start of this node, so its data directory is a copy: " +
			"empty the directory and give the node a name of its own")
	}
	reply, err := l.dispatch(ctx, request)
	switch {
	case err == nil:
		return reply
	case l.ctx.Err() != nil && !l.Catalog.Leading():
		return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_NOT_LEADER}
	}
	return later()
}

func (l *Leader) dispatch(ctx context.Context, request *clusterpb.Request) (*clusterpb.Reply, error) {
	switch kind := request.Kind.(type) {
	case *clusterpb.Request_Propose:
		return l.propose(ctx, request.Origin, kind.Propose)
	case *clusterpb.Request_Renew:
		return l.renew(ctx, request.Origin, kind.Renew)
	case *clusterpb.Request_Settle:
		return l.settle(ctx, &clusterpb.Outcome{Version: kind.Settle})
	case *clusterpb.Request_Resign:
		return l.resign(ctx, request.Origin, ids.Incarnation(kind.Resign))
	}
	return refuse(errors.New("the catalog's leader does not know this request: upgrade it")), nil
}

// settle answers once every lease holder has the outcome's version.
func (l *Leader) settle(ctx context.Context, outcome *clusterpb.Outcome) (*clusterpb.Reply, error) {
	version := ids.Version(outcome.Version)
	if version > l.current() {
		return later(), nil // Either our commit is just returning, or a later leader made it.
	}
	pause := firstNudge
	nudge := time.NewTimer(pause)
	defer nudge.Stop()
	for {
		changed := l.grants.Changed()
		if settled := l.grants.Settled(l.current(), time.Now()); settled >= version {
			reply := done(outcome)
			reply.Settled = uint64(settled)
			return reply, nil
		}
		select {
		case <-changed:
		case <-nudge.C:
			for _, laggard := range l.grants.Nudge(version, time.Now(), firstNudge) {
				l.hint(laggard)
			}
			pause = min(2*pause, lastNudge)
			nudge.Reset(pause)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// hint goes over the mesh, which loses nothing, and the way the node's messages came.
func (l *Leader) hint(to lease.Laggard) {
	if to.Via == 0 {
		to.Via = to.Node
	}
	l.Network.Tell(to.Via, &clusterpb.Notification{Kind: &clusterpb.Notification_Hint{Hint: &clusterpb.Hint{
		To: uint64(to.Node), Leader: uint64(l.Network.Self()), Term: l.term, Version: uint64(l.current()),
	}}})
}

func done(outcome *clusterpb.Outcome) *clusterpb.Reply {
	return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_DONE, Outcome: outcome}
}

func refuse(err error) *clusterpb.Reply { return done(catalog.Refusal(err)) }

func later() *clusterpb.Reply { return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_LATER} }

func expel(reason string) *clusterpb.Reply {
	return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_EXPELLED, Reason: reason}
}
