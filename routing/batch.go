package routing

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// batch rehearses the changes on a copy, because each may rely on those before it.
func (s *state) batch(c topology.ChangeSet) (plan, error) {
	if len(c.Changes) == 0 {
		return plan{}, nil
	}
	if size := len(topology.MarshalChange(c)); size > topology.MaxBatchBytes {
		return plan{}, errs.New(errs.Invalid,
			"the batch has %d bytes, expected at most %d", size, topology.MaxBatchBytes)
	}
	rehearsal, anyChanged := s.clone(), false
	for _, change := range c.Changes {
		if !fitsInBatch(change) {
			return plan{}, errs.New(errs.Invalid, "a batch cannot hold a %T", change)
		}
		changed, err := rehearsal.perform(change, &topology.Notice{})
		if err != nil {
			return plan{}, err
		}
		anyChanged = anyChanged || changed
	}
	if !anyChanged {
		return plan{}, nil
	}
	return plan{do: func(notice *topology.Notice) {
		for _, change := range c.Changes {
			if _, err := s.perform(change, notice); err != nil {
				panic(err) // An equal table has just accepted it.
			}
		}
		slices.Sort(notice.Queues)
		notice.Queues = slices.Compact(notice.Queues)
	}}, nil
}

func fitsInBatch(change topology.Change) bool {
	switch change.(type) {
	case topology.DeclareExchange, topology.DeleteExchange, topology.Bind, topology.Unbind, topology.ProtectQueue,
		topology.PutVHost, topology.DeleteVHost, topology.SetVHostLimit,
		topology.PutUser, topology.DeleteUser, topology.SetUserLimit,
		topology.SetPermission, topology.ClearPermission, topology.SetTopicPermission, topology.ClearTopicPermissions,
		topology.PutPolicy, topology.DeletePolicy, topology.SetGlobalParameter, topology.ClearGlobalParameter,
		topology.SetParameter, topology.ClearParameter:
		return true
	}
	return false
}

// perform makes a change as part of a larger one, and so leaves the version alone.
func (s *state) perform(change topology.Change, notice *topology.Notice) (changed bool, err error) {
	p, err := s.plan(change)
	if err != nil || p.do == nil {
		return false, err
	}
	p.do(notice)
	return true, nil
}
