package routing

import (
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Policy returns a policy or an operator policy, or nil.
func (t *Table) Policy(vhost, name string, operator bool) *topology.Policy {
	return t.state.Load().vhosts.get(vhost).policySet().Get(name, operator)
}

// Policies returns a vhost's policies or its operator policies, by name.
func (t *Table) Policies(vhost string, operator bool) []topology.Policy {
	return t.state.Load().vhosts.get(vhost).policySet().List(operator)
}

// ExchangePolicy returns what the policies say of an exchange. A queue carries its own.
func (t *Table) ExchangePolicy(vhost, name string) topology.AppliedPolicy {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		if x := v.exchanges.get(name); x != nil {
			return *x.policy.Load()
		}
	}
	return topology.AppliedPolicy{}
}

func (v *vhost) policySet() *topology.PolicySet {
	if v == nil {
		return new(topology.PolicySet)
	}
	return v.policies.Load()
}

func (s *state) putPolicy(c topology.PutPolicy) (plan, error) {
	v, err := s.vhost(c.Policy.VHost)
	if err != nil {
		return plan{}, err
	}
	policies, err := v.policySet().With(c.Policy)
	if err != nil {
		return plan{}, err
	}
	return s.replacePolicies(v, policies, c.Policy.Name, c.Policy.Operator), nil
}

func (s *state) deletePolicy(c topology.DeletePolicy) plan {
	v := s.vhosts.get(c.VHost)
	if v == nil {
		return plan{}
	}
	return s.replacePolicies(v, v.policySet().Without(c.Name, c.Operator), c.Name, c.Operator)
}

// replacePolicies takes a set that differs in the one policy that is named.
func (s *state) replacePolicies(v *vhost, policies *topology.PolicySet, name string, operator bool) plan {
	if policies == v.policySet() {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) {
		v.policies.Store(policies)
		concerns := policies.Concerns(name, operator)
		for x := range v.exchanges.values() {
			if concerns(x.Name, *x.policy.Load()) {
				x.follow(policies)
			}
		}
		for q := range v.queues.values() {
			old := q.Load()
			if !concerns(old.Name, old.Policy) {
				continue
			}
			altered := policies.ApplyToQueue(old)
			if altered.Size() < old.Size() {
				altered.Replicas = s.mostNeededFirst(old.Replicas)
			}
			if *altered.Behaviour != *old.Behaviour {
				altered.Configured = s.next()
				notice.Queues = append(notice.Queues, altered.ID)
			}
			q.Store(altered)
		}
		slices.Sort(notice.Queues)
	}}
}

// follow takes up what the policies say of the exchange. Its own argument outranks them.
func (x *exchange) follow(policies *topology.PolicySet) {
	applied := policies.ForExchange(x.Name)
	x.policy.Store(&applied)
	name, has := x.Arguments[topology.AlternateExchangeArgument].(string)
	if !has {
		name, has = applied.Definition[topology.AlternateExchangeArgument].(string)
	}
	if has {
		x.alternate.Store(&name)
	} else {
		x.alternate.Store(nil)
	}
}

// Warnings says what will not work as expected, in arguments or a policy's definition of this vhost.
func (t *Table) Warnings(vhost string, settings amqp.Table) []string {
	warnings := topology.Warnings(settings, func(name string) bool { return t.Exchange(vhost, name) != nil })
	for key, component := range map[string]string{topology.UpstreamKey: topology.UpstreamComponent, topology.UpstreamSetKey: topology.UpstreamSetComponent} {
		if name, ok := settings[key].(string); ok && t.Parameter(vhost, component, name) == nil && (key != topology.UpstreamSetKey || name != topology.AllUpstreams) {
			warnings = append(warnings, fmt.Sprintf("%s names %+q, which does not exist: until it does, nothing is federated", key, name))
		}
	}
	return warnings
}
