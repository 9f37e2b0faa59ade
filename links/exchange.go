package links

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// exchangeLink copies what is published to an upstream exchange. There it keeps, under RabbitMQ's names:
//
//	the exchange ──mirrored bindings──> a relay exchange ──> a queue that collects while the link is down
//
// Each connection makes a new relay and then deletes the last. That drops the bindings which have gone
// meanwhile, and at no moment lacks one that has stayed.
type exchangeLink struct {
	*runner
	here     topology.Site
	exchange []byte

	// Of the current connection.
	uri   link.URI
	there topology.Site
}

// cleanUpTimeout bounds the work of deleting what a link has kept upstream. It holds up the link's successor.
const cleanUpTimeout = 10 * time.Second

func newExchangeLink(r *runner) *exchangeLink {
	return &exchangeLink{runner: r, here: topology.Site{Cluster: r.revision.cluster, VHost: r.vhost}, exchange: []byte(r.name)}
}

// collectorOf names the link's queue in an upstream vhost.
func collectorOf(s *spec, vhost string) string {
	name := "federation: " + s.upstreamName + " -> " + s.revision.cluster
	switch {
	case s.vhost != vhost:
		return name + ":" + s.vhost + ":" + s.name
	case s.name != s.upstreamName:
		return name + ":" + s.name
	}
	return name
}

func (l *exchangeLink) attempt() error {
	return l.move(transfer.Transfer{
		OpenSource: l.openSource, OpenDestination: l.openDownstream, Window: l.upstream.Prefetch, Adapt: l.adapt,
	}, l.upstream.AckMode)
}

func (l *exchangeLink) openSource(ctx context.Context, wake func()) (transfer.Source, error) {
	return l.openUpstream(ctx, func(e end, uri link.URI) (transfer.Source, error) {
		l.uri, l.there = uri, topology.Site{Cluster: e.ClusterName(), VHost: uri.VHost}
		if l.there == l.here && l.upstream.MaxHops > 1 && l.upstreamName == l.name {
			return nil, errs.New(errs.Invalid, "its cluster is named '%s' like this one, so that a second hop would look like a loop: rename one", l.here.Cluster)
		}
		collector := collectorOf(l.spec, uri.VHost)
		m, err := l.prepare(ctx, e, collector)
		if err != nil {
			return nil, err
		}
		consumer, err := e.consume(ctx, l.consumption(collector), wake)
		if err != nil {
			return nil, err
		}
		return attend(l.ctx, consumer, wake, m.follow), nil
	})
}

func (l *exchangeLink) prepare(ctx context.Context, e end, collector string) (*mirror, error) {
	if err := l.ensureExchange(ctx, e); err != nil {
		return nil, err
	}
	if _, err := ensureQueue(ctx, e, broker.QueueDeclaration{Name: collector, Durable: true, Arguments: l.upstream.QueueArguments}); err != nil {
		return nil, err
	}
	hasA, errA := hasExchange(ctx, e, collector+" A")
	hasB, errB := hasExchange(ctx, e, collector+" B")
	if err := cmp.Or(errA, errB); err != nil {
		return nil, err
	}
	// Both are there after an attempt that was cut short. Neither is known to be whole, so A is completed.
	suffix, last := "A", "B"
	if hasA && !hasB {
		suffix, last = last, suffix
	}
	m := &mirror{link: l, end: e, relay: collector + " " + suffix, suffix: suffix}
	if !hasA || !hasB {
		if err := l.declareRelay(ctx, e, m.relay); err != nil {
			return nil, err
		}
	}
	if err := e.Bind(ctx, topology.Binding{Source: m.relay, Destination: collector}); err != nil {
		return nil, err
	}
	if err := m.update(ctx); err != nil {
		return nil, err
	}
	return m, e.DeleteExchange(ctx, collector+" "+last, false)
}

// ensureExchange declares a missing upstream exchange like the one here.
func (l *exchangeLink) ensureExchange(ctx context.Context, e end) error {
	if has, err := hasExchange(ctx, e, l.upstreamName); has || err != nil {
		return err
	}
	x := l.supervisor.config.Table.Exchange(l.vhost, l.name)
	if x == nil {
		return topology.NoExchange(l.vhost, l.name)
	}
	like := *x
	like.Name = l.upstreamName
	return e.DeclareExchange(ctx, like)
}

// declareRelay makes do with a fanout on an upstream that has no federation, which refuses the type. adapt
// then drops what that lets through.
func (l *exchangeLink) declareRelay(ctx context.Context, e end, name string) error {
	relay := topology.Exchange{Name: name, Type: topology.FederationExchangeType, Durable: true, AutoDelete: true, Internal: true, Arguments: amqp.Table{
		topology.MaxHopsArgument: l.upstream.MaxHops, topology.DownstreamNameArgument: l.here.Cluster, topology.DownstreamVHostArgument: l.here.VHost,
		purposeArgument: "federation",
	}}
	// Older brokers refuse by closing the connection, so it is tried on one of its own.
	probe, _, err := l.connect(ctx, []link.URI{l.uri}, false)
	if err != nil {
		return err
	}
	err = probe.DeclareExchange(ctx, relay)
	probe.Close(ctx)
	const commandInvalid = 503
	if kind := errs.KindOf(err); kind != errs.Invalid && kind != commandInvalid {
		return err
	}
	relay.Type, relay.Arguments = "fanout", amqp.Table{purposeArgument: "federation"}
	return e.DeclareExchange(ctx, relay)
}

func (l *exchangeLink) adapt(d *transfer.Delivery) bool {
	d.Exchange = l.exchange
	return changeProperties(d, func(p *amqp.Properties) bool {
		if !l.here.Admits(p.Headers, l.upstream.MaxHops) {
			return false
		}
		hop := amqp.Table{"uri": l.uri.String(), "exchange": l.upstreamName, "redelivered": d.Redelivered, "cluster-name": l.there.Cluster, "vhost": l.there.VHost}
		p.SetHeaders(amqp.Table{topology.ReceivedFromHeader: prepend(hop, trailOf(p, topology.ReceivedFromHeader))})
		l.distrust(p)
		return true
	})
}

// retire stops the upstream from collecting for a link that is gone, or that will use another queue. In the
// second case nobody has asked to drop messages, so a queue that has some stays.
func (l *exchangeLink) retire(next *spec) {
	vhost := l.upstream.URIs[0].VHost
	if next != nil && next.upstream.URIs[0].VHost == vhost && collectorOf(next, vhost) == collectorOf(l.spec, vhost) || l.upstream.KeepQueue {
		return
	}
	ctx, cancel := context.WithTimeout(l.supervisor.ctx, cleanUpTimeout)
	defer cancel()
	if err := l.cleanUp(ctx, next == nil); err != nil {
		l.logger.Warn("a link has left its queue upstream: delete it there", "queue", collectorOf(l.spec, vhost), "reason", err)
	}
}

func (l *exchangeLink) cleanUp(ctx context.Context, withMessages bool) error {
	e, uri, err := l.connect(ctx, l.upstream.URIs, false)
	if err != nil {
		return err
	}
	defer e.Close(ctx)
	collector := collectorOf(l.spec, uri.VHost)
	if err := cmp.Or(e.DeleteExchange(ctx, collector+" A", false), e.DeleteExchange(ctx, collector+" B", false)); err != nil {
		return err
	}
	if q, _ := e.InspectQueue(ctx, collector); q.Ready > 0 && !withMessages {
		return fmt.Errorf("it holds %d messages", q.Ready)
	}
	_, err = e.DeleteQueue(ctx, collector, false, false)
	return err
}
