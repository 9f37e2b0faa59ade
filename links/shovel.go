package links

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

const (
	shovelledHeader = "x-shovelled"
	timestampHeader = "x-shovelled-timestamp"
)

// shovel is the job of a shovel.
type shovel struct {
	*runner
	link.Shovel
	// remaining outlasts a connection, so that a count is not moved twice.
	remaining queue.Limit
	// exchange and key replace those of each message, unless they are nil.
	exchange, key []byte
	from, to      link.End
}

func newShovel(r *runner) (job, error) {
	settings, err := link.ReadShovel(r.parameter)
	if err != nil {
		return nil, errs.New(errs.Invalid, "%v", err)
	}
	s := &shovel{runner: r, Shovel: settings, remaining: settings.DeleteAfter}
	r.backoff.longest = s.ReconnectDelay
	if to := s.Destination; to.Queue != "" {
		s.exchange, s.key = []byte{}, []byte(to.Queue)
	} else {
		s.exchange, s.key = optionalBytes(to.Exchange), optionalBytes(to.Key)
	}
	s.show(s.Source.URIs[0], &s.Source, &s.from)
	s.show(s.Destination.URIs[0], &s.Destination, &s.to)
	return s, nil
}

func optionalBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return append([]byte{}, *text...)
}

// show notes which URI an end has.
func (s *shovel) show(uri link.URI, e *link.ShovelEnd, into *link.End) {
	*into = link.End{URI: uri.String(), Protocol: e.Protocol, Address: e.Address, Queue: e.Queue, Exchange: e.Exchange, Key: e.Key}
	s.update(func(status *link.Status) {
		status.Source, status.Destination, status.Remaining = s.from, s.to, s.remaining
	})
}

func (s *shovel) attempt() error {
	if s.remaining != queue.LimitOf(0) {
		err := s.move(transfer.Transfer{
			OpenSource: s.openSource, OpenDestination: s.openDestination, Window: s.Prefetch, Limit: &s.remaining, Adapt: s.adapt, Observe: s.count,
		}, s.AckMode)
		if err != nil || s.stopping.Err() != nil && s.remaining != queue.LimitOf(0) {
			return err
		}
	}
	return s.deleteItself()
}

func (s *shovel) retire(*spec) {}

func (s *shovel) count(p transfer.Progress) {
	if s.remaining.Set && p.Confirmed > 0 {
		s.update(func(status *link.Status) { status.Remaining = s.remaining })
	}
}

func (s *shovel) deleteItself() error {
	config, p := s.supervisor.config, s.parameter
	if now := config.Table.Parameter(p.VHost, p.Component, p.Name); now == nil || now.Version != p.Version {
		return nil
	}
	s.logger.Info("a shovel has done its work, and deletes itself", "messages", s.describe().Forwarded)
	_, err := config.Cluster.Submit(s.ctx, topology.ClearParameter{VHost: p.VHost, Component: p.Component, Name: p.Name})
	return err
}

func (s *shovel) openSource(ctx context.Context, wake func()) (transfer.Source, error) {
	if s.Source.Protocol == link.AMQP10 {
		return s.openSource10(ctx, wake)
	}
	return openEnd(ctx, s.runner, s.Source.URIs, false, func(e end, uri link.URI) (transfer.Source, error) {
		q, err := s.sourceQueue(ctx, e)
		if err != nil {
			return nil, err
		}
		if s.DeleteAfterQueueLength && !s.remaining.Set {
			s.remaining = queue.LimitOf(q.Ready)
		}
		s.show(uri, &s.Source, &s.from)
		// Without acknowledgements, whatever came beyond the count would be lost.
		how := client.Consumption{Queue: q.Name, Prefetch: s.Prefetch, NoAck: s.AckMode == link.NoAck && !s.remaining.Set, Arguments: s.ConsumerArguments}
		if left := s.remaining; left.Set && left.Value < uint64(cmp.Or(how.Prefetch, maxPrefetch)) {
			how.Prefetch, how.Paused = int(left.Value), left.Value == 0
		}
		return e.consume(ctx, how, wake)
	})
}

// maxPrefetch is the most that AMQP can ask for.
const maxPrefetch = 1<<16 - 1

// sourceQueue taps an exchange through a queue that goes with the connection.
func (s *shovel) sourceQueue(ctx context.Context, e end) (broker.QueueStatus, error) {
	from := &s.Source
	if from.Exchange == nil {
		return findQueue(ctx, e, from)
	}
	q, err := e.DeclareQueue(ctx, broker.QueueDeclaration{Exclusive: true})
	if err == nil {
		err = e.Bind(ctx, topology.Binding{Source: *from.Exchange, Destination: q.Name, Key: string(optionalBytes(from.Key))})
	}
	return q, err
}

func findQueue(ctx context.Context, e end, at *link.ShovelEnd) (broker.QueueStatus, error) {
	if at.Predeclared {
		return e.InspectQueue(ctx, at.Queue)
	}
	return ensureQueue(ctx, e, broker.QueueDeclaration{Name: at.Queue, Durable: true, Arguments: at.QueueArguments})
}

func (s *shovel) openDestination(ctx context.Context, wake func()) (transfer.Destination, error) {
	if s.Destination.Protocol == link.AMQP10 {
		return s.openDestination10(ctx, wake)
	}
	// This cluster has checked the user id of a message that is in it already.
	vouched := s.Properties.Flags&amqp.FlagUserID == 0 && !slices.ContainsFunc(s.Source.URIs, func(uri link.URI) bool { return !uri.Local() })
	to := &s.Destination
	return openEnd(ctx, s.runner, to.URIs, vouched, func(e end, uri link.URI) (_ transfer.Destination, err error) {
		if to.Queue != "" {
			_, err = findQueue(ctx, e, to)
		} else if len(s.exchange) > 0 {
			err = e.InspectExchange(ctx, *to.Exchange)
		}
		if err != nil {
			return nil, err
		}
		s.show(uri, to, &s.to)
		return e.publish(ctx, to.Queue != "", wake)
	})
}

func (s *shovel) adapt(d *transfer.Delivery) bool {
	if s.Destination.Protocol == link.AMQP10 {
		s.adapt10(d)
		return true
	}
	if s.exchange != nil {
		d.Exchange = s.exchange
	}
	if s.key != nil {
		d.Key = s.key
	}
	if s.Properties.Flags == 0 && !s.ForwardHeader && !s.TimestampHeader {
		return true
	}
	return changeProperties(d, func(p *amqp.Properties) bool {
		p.Override(&s.Properties)
		if s.ForwardHeader {
			p.SetHeaders(amqp.Table{shovelledHeader: prepend(s.hop(), trailOf(p, shovelledHeader))})
		}
		if s.TimestampHeader {
			p.SetHeaders(amqp.Table{timestampHeader: time.Now().Unix()})
		}
		return true
	})
}

func (s *shovel) hop() amqp.Table {
	hop := amqp.Table{"shovelled-by": s.supervisor.config.Broker.ClusterName(), "shovel-type": "dynamic", "shovel-name": s.name, "shovel-vhost": s.vhost}
	for side, e := range map[string]*link.End{"src": &s.from, "dest": &s.to} {
		if hop[side+"-uri"] = e.URI; e.Queue != "" {
			hop[side+"-queue"] = e.Queue
		}
		if e.Exchange != nil {
			hop[side+"-exchange"] = *e.Exchange
		}
		if e.Key != nil {
			hop[side+"-exchange-key"] = *e.Key
		}
	}
	return hop
}
