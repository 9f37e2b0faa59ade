package links

import (
	"context"
	"maps"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// mirror keeps the bindings of an upstream's relay like those of the federated exchange, so that only
// wanted messages cross. It lasts for one connection.
type mirror struct {
	link          *exchangeLink
	end           end
	relay, suffix string

	revision routing.Revision
	bound    map[mirrored]topology.Binding
}

// mirrored is what equal bindings share, wherever they lead.
type mirrored struct{ key, arguments string }

// checkInterval is how often a mirror makes sure that nobody has deleted the exchanges upstream. It is RabbitMQ's.
const checkInterval = 90 * time.Second

func (m *mirror) follow(ctx context.Context) error {
	changes := &m.link.supervisor.changed
	for check := time.Now().Add(checkInterval); ; {
		changes.AwaitFor(ctx, time.Until(check), func() bool { return m.current() != m.revision })
		began := time.Now()
		err := m.update(ctx)
		if err == nil && !began.Before(check) {
			err, check = m.check(ctx), time.Now().Add(checkInterval)
		}
		if err != nil || !wake.Sleep(ctx, min(time.Since(began), time.Second), nil) {
			return err
		}
	}
}

func (m *mirror) current() routing.Revision {
	return m.link.supervisor.config.Table.BindingsRevision(m.link.vhost, m.link.name)
}

// check binds everything again: an exchange that was deleted and declared anew has lost its bindings,
// and AMQP has no way to ask for them.
func (m *mirror) check(ctx context.Context) error {
	for _, b := range m.bound {
		if err := m.end.Bind(ctx, b); err != nil {
			return err
		}
	}
	return m.end.InspectExchange(ctx, m.relay)
}

// update binds before it unbinds, which keeps an auto-delete exchange alive.
func (m *mirror) update(ctx context.Context) error {
	revision := m.current()
	if revision == m.revision {
		return nil
	}
	wanted := map[mirrored]topology.Binding{}
	for _, b := range m.link.supervisor.config.Table.BindingsFrom(m.link.vhost, m.link.name) {
		if arguments, ok := m.passOn(b.Arguments); ok {
			wanted[mirrored{b.Key, amqp.Fingerprint(arguments)}] = topology.Binding{
				Source: m.link.upstreamName, Destination: m.relay, ToExchange: true, Key: b.Key, Arguments: arguments,
			}
		}
	}
	for id, b := range wanted {
		if _, has := m.bound[id]; !has {
			if err := m.end.Bind(ctx, b); err != nil {
				return err
			}
		}
	}
	for id, b := range m.bound {
		if _, stays := wanted[id]; !stays {
			if err := m.end.Unbind(ctx, b); err != nil {
				return err
			}
		}
	}
	m.revision, m.bound = revision, wanted
	return nil
}

// passOn returns a binding's arguments as the upstream gets them. One that another link has mirrored here
// goes on only as far as its messages could come, and never to where it has been.
func (m *mirror) passOn(arguments amqp.Table) (amqp.Table, bool) {
	l := m.link
	hops := l.upstream.MaxHops
	trail, _ := arguments[topology.BoundFromArgument].([]any)
	if len(trail) > 0 {
		latest, _ := trail[0].(amqp.Table)
		left, _ := amqp.Integer(latest["hops"])
		hops = min(hops, left-1)
	}
	if hops <= 0 || l.there.In(trail) {
		return nil, false
	}
	passed := amqp.Table{}
	maps.Copy(passed, arguments)
	passed[topology.BoundFromArgument] = prepend(amqp.Table{
		"cluster-name": l.here.Cluster, "vhost": l.vhost, "exchange": l.vhost + ":" + l.name + " " + m.suffix, "hops": int16(hops),
	}, trail)
	return passed, true
}
