package leader

import (
	"fmt"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// riseAfter is how long every member must have been ready for a level. It outlasts a lease, so a node
// that fails as soon as it is upgraded can still go back.
const riseAfter = lease.Duration + time.Second

// formatRise is the level that all members are ready for, and since when.
type formatRise struct {
	level format.Level
	since time.Time
}

// raiseFormat raises the cluster's level once that is due. It runs on the committing goroutine and has
// an entry to itself, so no incarnation begins between the look at the members and the rise.
func (l *Leader) raiseFormat(rise *formatRise) error {
	now := time.Now()
	if level := l.commonFormat(now); level != rise.level {
		*rise = formatRise{level: level, since: now}
	}
	if rise.level <= l.table.Format() || now.Sub(rise.since) < riseAfter {
		return nil
	}
	return l.commit([]*job{{
		proposals: []*clusterpb.Proposal{catalog.Propose(topology.RaiseFormat{Level: rise.level})},
		committed: answer, reply: make(chan *clusterpb.Reply, 1),
	}})
}

// commonFormat is the highest level that every member's running process is ready for. What a stopped
// member once supported says nothing: it may return with the previous release.
func (l *Leader) commonFormat(now time.Time) format.Level {
	level := format.Highest
	for _, member := range l.table.Members() {
		holder := l.grants.Holder(member.ID, now)
		if !member.Live || holder == nil || holder.Boot != l.Catalog.BegunBy(member.ID) || holder.HoldsFormat {
			return l.table.Format()
		}
		level = min(level, format.Of(holder.HighestFormat))
	}
	return level
}

// expelOutdated refuses a process that cannot read the cluster's level. It returns nil for any other.
func (l *Leader) expelOutdated(origin *clusterpb.Origin) *clusterpb.Reply {
	level, highest := l.table.Format(), format.Of(origin.GetHighestFormat())
	if highest >= level {
		return nil
	}
	return expel(fmt.Sprintf("the cluster is at format level %d and this release reads only up to %d: "+
		"run the same release as the other nodes", level, highest))
}

// withoutOutdated refuses the processes that were waiting to be admitted when the level rose above them.
func (l *Leader) withoutOutdated(jobs []*job) []*job {
	return slices.DeleteFunc(jobs, func(j *job) bool {
		if j.admits == nil {
			return false
		}
		refusal := l.expelOutdated(j.admits)
		if refusal != nil {
			j.reply <- refusal
		}
		return refusal != nil
	})
}
