package checker

import (
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// checkTopology relies on the workload to change a name from one client only, and to leave it
// alone after a change that got no answer.
func (r *run) checkTopology() {
	type change struct {
		exists   bool
		answered time.Duration
	}
	latest := map[string]change{}
	surveyed := map[string]history.Event{}
	for _, e := range r.events {
		switch e.Kind {
		case history.Changing:
			latest[e.Queue] = change{e.Exists, never}
		case history.Changed:
			latest[e.Queue] = change{e.Exists, e.At}
		case history.Observed, history.Surveyed:
			c, want := r.connections[e.Connection], latest[e.Queue]
			// A node that confirms nothing may lag behind.
			binding := e.Kind == history.Surveyed || !r.exposed(c, e.Since) && !r.exposed(c, e.At)
			if binding && want.answered <= e.Since && e.Exists != want.exists {
				r.report(Disagreement, e.At, "node %d says exists=%t of %s, against a change answered at %s",
					c.node+1, e.Exists, e.Queue, want.answered)
			} else if e.Kind == history.Surveyed {
				if first, ok := surveyed[e.Queue]; !ok {
					surveyed[e.Queue] = e
				} else if first.Exists != e.Exists {
					r.report(Disagreement, e.At, "node %d says exists=%t of %s, and node %d the opposite",
						c.node+1, e.Exists, e.Queue, r.connections[first.Connection].node+1)
				}
			}
		}
	}
}
