package routing

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type parameterID struct{ component, name string }

// Parameter returns one of a vhost's parameters, or nil.
func (t *Table) Parameter(vhost, component, name string) *topology.Parameter {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		return v.parameters.get(parameterID{component, name})
	}
	return nil
}

// Parameters returns a vhost's parameters by component and name.
func (t *Table) Parameters(vhost string) []*topology.Parameter {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		return v.sortedParameters()
	}
	return nil
}

// HadParameters is false, at next to no cost, in a cluster that has no use for links.
func (t *Table) HadParameters() bool { return t.state.Load().hadParameters.Load() }

func (v *vhost) sortedParameters() []*topology.Parameter {
	return slices.SortedFunc(v.parameters.values(), func(a, b *topology.Parameter) int {
		return cmp.Or(cmp.Compare(a.Component, b.Component), cmp.Compare(a.Name, b.Name))
	})
}

func (s *state) setParameter(c topology.SetParameter) (plan, error) {
	p := c.Parameter
	v, err := s.vhost(p.VHost)
	if err = cmp.Or(err, p.Check()); err != nil {
		return plan{}, err
	}
	p.AuthorCreated, p.Version = 0, s.next()
	if author := s.users.get(p.Author); author != nil {
		p.AuthorCreated = author.Created
	}
	switch old := v.parameters.get(parameterID{p.Component, p.Name}); {
	case old == nil && v.parameterCount >= topology.MaxParameters:
		return plan{}, errs.New(errs.Invalid, "vhost '%s' has %d parameters, which is the limit", p.VHost, topology.MaxParameters)
	case old != nil && old.Value == p.Value && old.Author == p.Author && old.AuthorCreated == p.AuthorCreated:
		return plan{}, nil
	}
	return plan{do: func(*topology.Notice) { s.storeParameter(v, &p) }}, nil
}

func (s *state) storeParameter(v *vhost, p *topology.Parameter) {
	id := parameterID{p.Component, p.Name}
	if v.parameters.get(id) == nil {
		v.parameterCount++
	}
	v.parameters.set(id, p)
	s.hadParameters.Store(true)
}

func (s *state) clearParameter(c topology.ClearParameter) plan {
	v, id := s.vhosts.get(c.VHost), parameterID{c.Component, c.Name}
	if v == nil || v.parameters.get(id) == nil {
		return plan{}
	}
	return plan{do: func(*topology.Notice) {
		v.parameters.delete(id)
		v.parameterCount--
	}}
}
