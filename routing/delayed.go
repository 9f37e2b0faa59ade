package routing

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// matchingType returns the type by whose rules an exchange matches. A delayed exchange has none of
// its own: it routes at once, and the message waits in its queues.
func matchingType(x *topology.Exchange) (string, error) {
	if x.Type != topology.DelayedExchangeType {
		return x.Type, nil
	}
	name, _ := x.Arguments[topology.DelayedTypeArgument].(string)
	if matchers[name] == nil || name == topology.FederationExchangeType {
		return "", errs.New(errs.Invalid, "Invalid argument, '%s' must be an existing exchange type, such as "+
			"direct, fanout, topic or headers, but is '%s'", topology.DelayedTypeArgument, amqp.Describe(x.Arguments[topology.DelayedTypeArgument]))
	}
	return name, nil
}

// BehindDelay returns those of a message's queues that it reaches only through a delayed exchange.
func (t *Table) BehindDelay(vhost string, m *topology.Routable, queues []*topology.Queue) []*topology.Queue {
	v := t.state.Load().vhosts.get(vhost)
	if v == nil || len(m.Exchange) == 0 {
		return nil
	}
	first := v.exchanges.get(view(m.Exchange))
	if first == nil {
		return nil
	}
	var w walk
	var metDelay bool
	w.exchanges.add(first)
	for i := 0; i < len(w.exchanges.list); i++ {
		if x := w.exchanges.list[i]; x.Type == topology.DelayedExchangeType {
			metDelay = true
		} else {
			w.visit(v, x, m)
		}
	}
	if !metDelay {
		return nil
	}
	prompt := distinct(w.queues)
	return slices.DeleteFunc(slices.Clone(queues), func(q *topology.Queue) bool {
		_, found := slices.BinarySearchFunc(prompt, q, byID)
		return found
	})
}
