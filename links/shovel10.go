package links

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// attach tries the URIs of an end of AMQP 1.0 in random order.
func attach[T any](s *shovel, e *link.ShovelEnd, shown *link.End, try func(link.URI) (T, error)) (attached T, err error) {
	var uri link.URI
	for _, i := range rand.Perm(len(e.URIs)) {
		uri = e.URIs[i]
		if attached, err = try(uri); err == nil {
			s.show(uri, e, shown)
			return attached, nil
		}
	}
	return attached, fmt.Errorf("cannot attach to %s at %s: %w", e.Address, uri, err)
}

func (s *shovel) openSource10(ctx context.Context, wake func()) (transfer.Source, error) {
	prefetch := maxPrefetch
	if s.Prefetch > 0 {
		prefetch = s.Prefetch
	}
	if s.remaining.Set {
		prefetch = int(min(uint64(prefetch), s.remaining.Value))
	}
	return attach(s, &s.Source, &s.from, func(uri link.URI) (transfer.Source, error) {
		return client.Receive(ctx, uri, s.dialer(uri), s.title(), s.Source.Address, prefetch, wake)
	})
}

func (s *shovel) openDestination10(ctx context.Context, wake func()) (transfer.Destination, error) {
	return attach(s, &s.Destination, &s.to, func(uri link.URI) (transfer.Destination, error) {
		return client.Send(ctx, uri, s.dialer(uri), s.title(), s.Destination.Address, wake)
	})
}

// adapt10 sets what the shovel's keys ask for, under RabbitMQ's names.
func (s *shovel) adapt10(d *transfer.Delivery) {
	changes := s.Changes
	if s.ForwardHeader {
		changes.Annotations = append([]amqp10.Value{
			amqp10.Symbol("x-opt-shovelled-by"), message.ValueOf(s.supervisor.config.Broker.ClusterName()),
			amqp10.Symbol("x-opt-shovel-type"), amqp10.String("dynamic"), amqp10.Symbol("x-opt-shovel-name"), message.ValueOf(s.name),
		}, changes.Annotations...)
	}
	if s.TimestampHeader {
		changes.Properties[amqp10.CreationTime] = amqp10.Timestamp(time.Now().UnixMilli())
	}
	d.Change(&changes)
}
