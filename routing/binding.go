package routing

import (
	"slices"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type binding struct {
	// Exactly one of toQueue and toExchange is set.
	toQueue    *queue
	toExchange *exchange

	next          atomic.Pointer[binding] // in its chain
	previous      *binding                // for the writer only, as is the next
	amongSiblings int

	bindingID
	source    *exchange
	arguments amqp.Table
	rule      *headersRule // on a headers exchange
	share     hashShare    // on a consistent-hash exchange
}

// bindingID tells the bindings of one exchange apart.
type bindingID struct {
	destination string
	isExchange  bool
	key         string
	fingerprint string // of the arguments
}

func idOf(b topology.Binding) bindingID {
	return bindingID{b.Destination, b.ToExchange, b.Key, amqp.Fingerprint(b.Arguments)}
}

// bindingSet holds the bindings that lead to one destination. The zero value is empty.
type bindingSet struct{ members []*binding }

func (s *bindingSet) add(b *binding) {
	b.amongSiblings, s.members = len(s.members), append(s.members, b)
}

// remove fills the gap with the last. It ignores one that has gone already.
func (s *bindingSet) remove(b *binding) {
	if at, last := b.amongSiblings, len(s.members)-1; at <= last && s.members[at] == b {
		s.members[at], s.members[last].amongSiblings = s.members[last], at
		s.members = slices.Delete(s.members, last, last+1)
	}
}

func (s *bindingSet) list() []*binding { return slices.Clone(s.members) }

// siblings are the bindings that lead where b does.
func (b *binding) siblings() *bindingSet {
	if b.toQueue != nil {
		return &b.toQueue.inbound
	}
	return &b.toExchange.inbound
}

func (b *binding) checkOwner(connection topology.Owner) error {
	if b.toQueue == nil {
		return nil
	}
	return b.toQueue.Load().CheckOwner(connection)
}

func (s *state) bind(c topology.Bind) (plan, error) {
	b, err := s.newBinding(c.Binding)
	if err != nil {
		return plan{}, err
	}
	if err := b.checkOwner(c.Connection); err != nil {
		return plan{}, err
	}
	if b.source.outbound[b.bindingID] != nil {
		return plan{}, nil
	}
	return plan{do: func(*topology.Notice) { b.attach() }}, nil
}

func (s *state) newBinding(asked topology.Binding) (*binding, error) {
	v, err := s.bindingVHost(asked)
	if err != nil {
		return nil, err
	}
	b := &binding{source: v.exchanges.get(asked.Source)}
	if b.source == nil {
		return nil, topology.NoExchange(asked.VHost, asked.Source)
	}
	if asked.ToExchange {
		if b.toExchange = v.exchanges.get(asked.Destination); b.toExchange == nil {
			return nil, topology.NoExchange(asked.VHost, asked.Destination)
		}
	} else if b.toQueue = v.queues.get(asked.Destination); b.toQueue == nil {
		return nil, topology.NoQueue(asked.VHost, asked.Destination)
	} else if b.toQueue.Load().IsStore() {
		return nil, errs.New(errs.Forbidden, "queue '%s' in vhost '%s' takes messages from MQTT only, and cannot be bound", asked.Destination, asked.VHost)
	}
	if err := checkLength("binding key", asked.Key); err != nil {
		return nil, err
	}
	if b.arguments, err = topology.CopyArguments(asked.Arguments); err != nil {
		return nil, err
	}
	b.bindingID = idOf(asked)
	return b, b.source.matcher.prepare(b)
}

func (s *state) bindingVHost(asked topology.Binding) (*vhost, error) {
	if asked.Source == "" || asked.ToExchange && asked.Destination == "" {
		return nil, notOnDefaultExchange()
	}
	return s.vhost(asked.VHost)
}

func (b *binding) attach() {
	b.source.outbound[b.bindingID] = b
	b.siblings().add(b)
	b.source.matcher.add(b)
	b.source.revision.Add(1)
	b.source.bound.Store(true)
}

// unbind succeeds when there is no such binding, or not even its two ends, as in RabbitMQ.
func (s *state) unbind(c topology.Unbind) (plan, error) {
	v, err := s.bindingVHost(c.Binding)
	if err != nil {
		return plan{}, err
	}
	source := v.exchanges.get(c.Binding.Source)
	if source == nil {
		return plan{}, nil
	}
	b := source.outbound[idOf(c.Binding)]
	if b == nil {
		return plan{}, nil
	}
	return plan{do: func(*topology.Notice) { v.removeBindings([]*binding{b}) }}, b.checkOwner(c.Connection)
}

// removeBindings also deletes each auto-delete exchange that loses the last binding from it, and then
// the bindings to that exchange, and so on. The outcome is the same in any order.
func (v *vhost) removeBindings(doomed []*binding) {
	for i := 0; i < len(doomed); i++ {
		b := doomed[i]
		x := b.source
		if x.outbound[b.bindingID] == nil {
			continue // It was listed from both of its ends.
		}
		x.matcher.remove(b)
		b.siblings().remove(b)
		delete(x.outbound, b.bindingID)
		x.revision.Add(1)
		x.bound.Store(len(x.outbound) > 0)
		if x.AutoDelete && len(x.outbound) == 0 {
			doomed = append(doomed, v.detach(x)...)
		}
	}
}
