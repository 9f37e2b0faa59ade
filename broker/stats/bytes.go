package stats

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// bytesCheck is how often vhosts are held against their limits in bytes, and so for how long
// publishers can go on beyond one.
const bytesCheck = 250 * time.Millisecond

// BytesOf sums the bodies that some queues hold.
func (all Queues) BytesOf(queues []*topology.Queue) (sum uint64) {
	for _, q := range queues {
		counts := all.Of(q).Counts
		sum += counts.Bytes() + counts.ParkedBytes
	}
	return sum
}

// WatchBytes tells, until it is stopped, which vhosts have reached their limits. It does nothing while none has one.
func (c *Collector) WatchBytes(tell func(full []string)) (stop func()) {
	var changed wake.Signal
	c.config.Table.Watch(func(notice topology.Notice) {
		if notice.Access || notice.Reset {
			changed.Fire()
		}
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			next, limited := changed.Next(), c.limitedVHosts()
			if tell(c.fullAmong(limited)); len(limited) == 0 {
				wake.On(ctx, next)
			} else {
				wake.Sleep(ctx, wake.UntilTick(bytesCheck), nil)
			}
		}
	}()
	return func() { cancel(); <-done }
}

func (c *Collector) limitedVHosts() []*topology.VHost {
	return slices.DeleteFunc(c.config.Table.VHosts(), func(v *topology.VHost) bool {
		_, limited := v.Limits[topology.MaxBytes]
		return !limited
	})
}

func (c *Collector) fullAmong(limited []*topology.VHost) (full []string) {
	if len(limited) == 0 {
		return nil
	}
	queues := mergeReports(askAll[[]queue.Report](c, question{Subject: aboutLimitedQueues}), c.config.Mesh.Peers())
	for _, v := range limited {
		if v.IsFullAt(queues.BytesOf(c.config.Table.QueuesIn(v.Name))) {
			full = append(full, v.Name)
		}
	}
	return full
}

// limitedReports leaves out the replicas that are empty and asleep, which are most.
func (c *Collector) limitedReports() (reports []queue.Report) {
	for _, v := range c.limitedVHosts() {
		for _, q := range c.config.Table.QueuesIn(v.Name) {
			if report, ok := c.config.Replicas.Report(q.ID); ok && (!report.Asleep || report.Counts.Messages()+report.Counts.Parked > 0) {
				reports = append(reports, report)
			}
		}
	}
	return reports
}
