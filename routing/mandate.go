package routing

import "github.com/trefoil-mq/trefoil/internal/topology"

// CheckMandate refuses a mandate that its user does not have now.
func (t *Table) CheckMandate(m *topology.Mandate) error { return t.state.Load().checkMandate(m) }

func (s *state) checkMandate(m *topology.Mandate) error {
	return m.Check(s.users.get(m.User), s.vhosts.get(m.VHost).rightsOf(m.User))
}

func (s *state) mandated(c topology.Mandated) (plan, error) {
	if err := s.checkMandate(&c.Mandate); err != nil {
		return plan{}, err
	}
	// An import needs no permission in the vhost, and its queues answer to nobody's.
	if declaration, ok := c.Change.(topology.DeclareQueue); ok && c.VHost != "" {
		return s.declareQueue(declaration, c.User)
	}
	return s.plan(c.Change)
}
