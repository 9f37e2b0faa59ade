package routing

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Format returns the level that the cluster has agreed on. Nothing may be written above it.
func (t *Table) Format() format.Level { return t.state.Load().level() }

func (s *state) level() format.Level { return format.Level(s.format.Load()) }

// checkFormat refuses a change that some member might not understand.
func (s *state) checkFormat(change topology.Change) error {
	if _, raises := change.(topology.RaiseFormat); !raises {
		if needed := topology.FormatNeeded(change); needed > s.level() {
			return errs.New(errs.Invalid,
				"this needs format level %d, but the cluster is at level %d: upgrade every node", needed, s.level())
		}
	}
	return nil
}

func (s *state) raiseFormat(c topology.RaiseFormat) (plan, error) {
	if !c.Level.Known() {
		return plan{}, errs.New(errs.Invalid, "format level %d is unknown, expected at most %d", c.Level, format.Highest)
	}
	if c.Level <= s.level() {
		return plan{}, nil
	}
	return plan{do: func(notice *topology.Notice) {
		s.format.Store(uint32(c.Level))
		for q := range s.queues.values() {
			old := q.Load()
			raised := old.AtFormat(c.Level)
			if *raised.Behaviour != *old.Behaviour {
				raised.Configured = s.next()
				notice.Queues = append(notice.Queues, raised.ID)
			}
			q.Store(raised)
		}
		slices.Sort(notice.Queues)
		notice.Members = true
	}}, nil
}
