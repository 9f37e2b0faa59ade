package broker

import (
	"context"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Destination is where a client means to publish: an exchange, or through the default exchange a queue.
type Destination struct{ Exchange, Queue string }

// CheckDestination refuses at once what every publish there would fail on.
func (c *Conn) CheckDestination(ctx context.Context, to Destination) error {
	if err := c.authorize(ctx, onExchange(topology.Write, to.Exchange)); err != nil {
		return err
	}
	if x := c.broker.table.Exchange(c.vhost, to.Exchange); x != nil && x.Internal {
		return errInternal(x)
	}
	return c.Missing(to)
}

func errInternal(x *topology.Exchange) error {
	return errs.New(errs.Forbidden, "cannot publish to internal exchange '%s' in vhost '%s'", x.Name, x.VHost)
}

// Missing says, by the table as it is, which part of a destination does not exist.
func (c *Conn) Missing(to Destination) error {
	switch table := c.broker.table; {
	case table.Exchange(c.vhost, to.Exchange) == nil:
		return topology.NoExchange(c.vhost, to.Exchange)
	case to.Queue != "" && !isReplyQueue(to.Queue) && table.Queue(c.vhost, to.Queue) == nil:
		return topology.NoQueue(c.vhost, to.Queue)
	}
	return nil
}

// EnsureQueue declares a queue only if it is missing, so that one with other arguments is used as it is.
func (c *Conn) EnsureQueue(ctx context.Context, d QueueDeclaration) error {
	if err := c.awaitLease(ctx); err != nil || c.broker.table.Queue(c.vhost, d.Name) != nil {
		return err
	}
	_, err := c.DeclareQueue(ctx, d)
	return err
}

// Lookup returns a queue by the table as it is, or nil. It needs no right.
func (c *Conn) Lookup(name string) *topology.Queue { return c.broker.table.Queue(c.vhost, name) }

// BindingsOf lists those of a queue, likewise.
func (c *Conn) BindingsOf(queue string) []topology.Binding {
	return c.broker.table.BindingsTo(c.vhost, queue, false)
}

// QueueDescription is a queue with its figures and the names of its nodes.
type QueueDescription struct {
	*topology.Queue
	Ready, Consumers uint64
	Leader           string
	Nodes            []string
}

// DescribeQueue is InspectQueue with more to say.
func (c *Conn) DescribeQueue(ctx context.Context, name string) (d QueueDescription, err error) {
	if d.Queue, err = c.find(ctx, withoutLineBreaks(name)); err != nil {
		return d, err
	}
	status, err := c.inspect(ctx, d.Queue)
	d.Ready, d.Consumers, d.Leader = status.Ready, status.Consumers, c.broker.nameOf(c.sender(d.ID).Leader())
	for _, replica := range d.Replicas {
		d.Nodes = append(d.Nodes, c.broker.nameOf(replica.Node))
	}
	return d, queueError(d.Queue, err)
}

// NodeName is this node's.
func (b *Broker) NodeName() string { return b.nameOf(b.cluster.Sender().Node) }

func (b *Broker) nameOf(node ids.Node) string {
	member, _ := b.table.Member(node)
	return member.Name
}

// BindingsLike lists those that differ from a binding in their arguments at most. It takes the rights to remove them.
func (c *Conn) BindingsLike(ctx context.Context, like topology.Binding) ([]topology.Binding, error) {
	like = c.place(like)
	if err := c.authorize(ctx, bindingNeeds(like)...); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(c.broker.table.BindingsTo(c.vhost, like.Destination, like.ToExchange), func(b topology.Binding) bool {
		return b.Source != like.Source || b.Key != like.Key
	}), nil
}
