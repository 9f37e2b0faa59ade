package routing

import (
	"bytes"
	"encoding/json"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// defaultClusterName stands until an operator chooses a name.
const defaultClusterName = "trefoil"

// ClusterName returns the name that clients and dashboards are shown.
func (t *Table) ClusterName() string {
	name := defaultClusterName
	if p := t.GlobalParameter(topology.ClusterNameParameter); p != nil {
		_ = json.Unmarshal([]byte(p.Value), &name) // It was checked when it was set.
	}
	return name
}

// GlobalParameter returns the parameter with this name, or nil.
func (t *Table) GlobalParameter(name string) *topology.GlobalParameter {
	return t.state.Load().globals.get(name)
}

// GlobalParameters returns the parameters by name.
func (t *Table) GlobalParameters() []topology.GlobalParameter {
	return t.state.Load().globalParameters()
}

func (s *state) globalParameters() (parameters []topology.GlobalParameter) {
	for _, p := range sortedBy(s.globals.values(), func(p *topology.GlobalParameter) string { return p.Name }) {
		parameters = append(parameters, *p)
	}
	return parameters
}

func (s *state) setGlobalParameter(c topology.SetGlobalParameter) (plan, error) {
	p := c.Parameter
	if err := p.Check(); err != nil {
		return plan{}, err
	}
	var compact bytes.Buffer
	if json.Compact(&compact, []byte(p.Value)) != nil {
		return plan{}, errs.New(errs.Invalid, "value is not JSON")
	}
	p.Value = compact.String()
	if name := ""; p.Name == topology.ClusterNameParameter &&
		(json.Unmarshal(compact.Bytes(), &name) != nil || name == "" || len(name) > topology.MaxNameBytes) {
		return plan{}, errs.New(errs.Invalid,
			"value is no cluster name, expected a string of 1 to %d bytes", topology.MaxNameBytes)
	}
	if old := s.globals.get(p.Name); old != nil && *old == p {
		return plan{}, nil
	}
	return plan{do: func(*topology.Notice) { s.globals.set(p.Name, &p) }}, nil
}

func (s *state) clearGlobalParameter(c topology.ClearGlobalParameter) plan {
	if s.globals.get(c.Name) == nil {
		return plan{}
	}
	return plan{do: func(*topology.Notice) { s.globals.delete(c.Name) }}
}
