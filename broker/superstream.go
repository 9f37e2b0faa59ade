package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Partition is one stream of a super stream, and the key that routes to it.
type Partition struct{ Stream, Key string }

// MaxPartitions bounds those of a new super stream.
const MaxPartitions = 1024

// ErrExists refuses to create a stream or a super stream again.
var ErrExists = errs.New(errs.Invalid, "it exists already")

// CreateStream fails with ErrExists if there is an equivalent one.
func (c *Conn) CreateStream(ctx context.Context, name string, arguments amqp.Table) error {
	if name == "" || withoutLineBreaks(name) != name || strings.HasPrefix(name, "amq.") {
		return errs.New(errs.Invalid, "a stream needs a name, without line breaks and without the prefix 'amq.'")
	}
	declared := amqp.Table{}
	maps.Copy(declared, arguments)
	declared["x-queue-type"] = topology.StreamType
	status, err := c.DeclareQueue(ctx, QueueDeclaration{Name: name, Durable: true, Arguments: declared})
	if err == nil && !status.created {
		return ErrExists
	}
	return err
}

// CreateSuperStream makes an exchange and its streams. After a failure it removes what it has made.
func (c *Conn) CreateSuperStream(ctx context.Context, name string, partitions []Partition, arguments amqp.Table) error {
	if len(partitions) == 0 || len(partitions) > MaxPartitions {
		return errs.New(errs.Invalid, "a super stream has %d partitions, expected 1 to %d", len(partitions), MaxPartitions)
	}
	needs := []topology.Need{onExchange(topology.Configure, name), onExchange(topology.Read, name)}
	for _, p := range partitions {
		needs = append(needs, onQueue(topology.Configure, p.Stream), onQueue(topology.Write, p.Stream))
	}
	if err := c.authorize(ctx, needs...); err != nil {
		return err
	}
	if table := c.broker.table; slices.ContainsFunc(partitions, func(p Partition) bool { return table.Queue(c.vhost, p.Stream) != nil }) {
		return ErrExists
	}
	x := topology.DeclareExchange{Exchange: topology.Exchange{VHost: c.vhost, Name: name, Type: "direct", Durable: true, Arguments: amqp.Table{topology.SuperStreamArgument: true}}}
	result, err := c.submitWith(ctx, x, needs[0])
	if !result.Changed {
		return cmp.Or[error](err, ErrExists)
	}
	c.emitChange(x)
	var made []Partition
	for i := 0; i < len(partitions) && err == nil; i++ {
		if err = c.CreateStream(ctx, partitions[i].Stream, arguments); err == nil {
			made = partitions[:i+1]
			err = c.Bind(ctx, topology.Binding{Source: name, Destination: partitions[i].Stream, Key: partitions[i].Key, Arguments: amqp.Table{topology.PartitionArgument: int64(i)}})
		}
	}
	if err != nil {
		_ = c.deleteSuperStream(ctx, name, made) // The first error says more.
	}
	return err
}

// DeleteSuperStream removes an exchange and its streams.
func (c *Conn) DeleteSuperStream(ctx context.Context, name string) error {
	partitions, err := c.Partitions(ctx, name)
	needs := []topology.Need{onExchange(topology.Configure, name)}
	for _, p := range partitions {
		needs = append(needs, onQueue(topology.Configure, p.Stream))
	}
	if err := cmp.Or(err, c.access.check(needs...)); err != nil {
		return err
	}
	return c.deleteSuperStream(ctx, name, partitions)
}

// deleteSuperStream takes the exchange last, so that it can be asked again after a failure.
func (c *Conn) deleteSuperStream(ctx context.Context, name string, partitions []Partition) error {
	for _, p := range partitions {
		if _, err := c.DeleteQueue(ctx, p.Stream, false, false); err != nil {
			return err
		}
	}
	return c.DeleteExchange(ctx, name, false)
}

// Partitions lists the streams that an exchange is bound to, in the order on which clients' hashing relies.
func (c *Conn) Partitions(ctx context.Context, name string) (partitions []Partition, _ error) {
	if err := c.InspectExchange(ctx, name); err != nil {
		return nil, err
	}
	bindings := c.broker.table.BindingsFrom(c.vhost, name)
	slices.SortStableFunc(bindings, func(a, b topology.Binding) int {
		x, _ := toNumber(a.Arguments[topology.PartitionArgument])
		y, _ := toNumber(b.Arguments[topology.PartitionArgument])
		return cmp.Or(cmp.Compare(x, y), cmp.Compare(a.Destination, b.Destination))
	})
	for _, b := range bindings {
		if !b.ToExchange && c.IsStream(b.Destination) {
			partitions = append(partitions, Partition{b.Destination, b.Key})
		}
	}
	return partitions, nil
}

// RouteToStreams lists those that a key leads to from an exchange.
func (c *Conn) RouteToStreams(ctx context.Context, exchange, key string) (streams []string, _ error) {
	if err := c.InspectExchange(ctx, exchange); err != nil {
		return nil, err
	}
	queues, _ := c.broker.table.Route(c.vhost, &topology.Routable{Exchange: []byte(exchange), Key: []byte(key), Properties: new(amqp.Properties)}, nil)
	for _, q := range queues {
		if q.IsStream() {
			streams = append(streams, q.Name)
		}
	}
	return streams, nil
}
