package routing

import (
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type exchange struct {
	topology.Exchange
	matcher   matcher
	policy    atomic.Pointer[topology.AppliedPolicy]
	alternate atomic.Pointer[string] // nil if there is none
	traffic   traffic
	revision  atomic.Uint64 // counts the changes to outbound
	bound     atomic.Bool   // outbound is not empty

	// For the writer only.
	outbound map[bindingID]*binding
	inbound  bindingSet
}

// A matcher arranges an exchange's bindings for its type. These methods are the writer's; each
// matcher also has a match method for readers, which walk.match calls.
type matcher interface {
	// prepare validates a binding and fills in what matching needs. It leaves the matcher as it is.
	prepare(*binding) error
	add(*binding)
	remove(*binding)
}

var matchers = map[string]func(*topology.Exchange) (matcher, error){
	directType:         func(*topology.Exchange) (matcher, error) { return &direct{}, nil },
	fanoutType:         func(*topology.Exchange) (matcher, error) { return &fanout{}, nil },
	topicType:          func(*topology.Exchange) (matcher, error) { return &topic{}, nil },
	headersType:        func(*topology.Exchange) (matcher, error) { return &headers{}, nil },
	consistentHashType: newConsistentHash,

	topology.FederationExchangeType: newFederationUpstream,
}

// Exchange returns the exchange with this name, or nil. The default exchange has the empty name.
func (t *Table) Exchange(vhost, name string) *topology.Exchange {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		if x := v.exchanges.get(name); x != nil {
			return &x.Exchange
		}
	}
	return nil
}

// IsBound reports whether any binding leads from the exchange. It takes no lock.
func (t *Table) IsBound(vhost, name string) bool {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		x := v.exchanges.get(name)
		return x != nil && x.bound.Load()
	}
	return false
}

func (s *state) declareExchange(c topology.DeclareExchange) (plan, error) {
	declared := c.Exchange
	v, err := s.vhost(declared.VHost)
	switch {
	case err != nil:
		return plan{}, err
	case declared.Type == "":
		return plan{}, errs.New(errs.Invalid, "invalid exchange type ''")
	case matchers[declared.Type] == nil && declared.Type != topology.DelayedExchangeType:
		return plan{}, errs.New(errs.Invalid, "unknown exchange type '%s'", declared.Type)
	case declared.Name == "":
		return plan{}, notOnDefaultExchange()
	}
	if x := v.exchanges.get(declared.Name); x != nil {
		return plan{}, x.CheckEquivalent(declared)
	}
	if isBuiltIn(declared.Name) {
		return plan{}, errs.New(errs.Forbidden,
			"exchange name '%s' contains reserved prefix '%s*'", declared.Name, reservedPrefix)
	}
	x, err := newExchange(declared)
	if err != nil {
		return plan{}, err
	}
	return plan{do: func(*topology.Notice) { v.addExchange(x) }}, nil
}

func (v *vhost) addExchange(x *exchange) {
	x.follow(v.policySet())
	v.exchanges.set(x.Name, x)
}

func newExchange(declared topology.Exchange) (*exchange, error) {
	err := checkLength("exchange name", declared.Name)
	if err != nil {
		return nil, err
	}
	x := &exchange{Exchange: declared, outbound: map[bindingID]*binding{}}
	if x.Arguments, err = topology.CopyArguments(declared.Arguments); err != nil {
		return nil, err
	}
	if _, _, err = x.NameArgument(topology.AlternateExchangeArgument); err != nil {
		return nil, err
	}
	matchesAs, err := matchingType(&x.Exchange)
	if err != nil {
		return nil, err
	}
	x.matcher, err = matchers[matchesAs](&x.Exchange)
	return x, err
}

func (s *state) deleteExchange(c topology.DeleteExchange) (plan, error) {
	v, err := s.vhost(c.VHost)
	switch {
	case err != nil:
		return plan{}, err
	case c.Name == "":
		return plan{}, notOnDefaultExchange()
	case isBuiltIn(c.Name):
		return plan{}, errs.New(errs.Forbidden,
			"deletion of system exchange '%s' in vhost '%s' not allowed", c.Name, c.VHost)
	}
	x := v.exchanges.get(c.Name)
	if x == nil {
		return plan{}, nil
	}
	if c.IfUnused && len(x.outbound) > 0 {
		return plan{}, errs.New(errs.Invalid, "exchange '%s' in vhost '%s' in use", c.Name, c.VHost)
	}
	return plan{do: func(*topology.Notice) { v.removeBindings(v.detach(x)) }}, nil
}

// detach takes away an exchange with its own bindings, and returns those to it, which must go too.
func (v *vhost) detach(x *exchange) []*binding {
	v.exchanges.delete(x.Name)
	// Its own matcher goes whole, so only the far ends of its bindings need to hear.
	for _, b := range x.outbound {
		b.siblings().remove(b)
	}
	clear(x.outbound)
	return x.inbound.list()
}

func notOnDefaultExchange() error {
	return errs.New(errs.Forbidden, "operation not permitted on the default exchange")
}
