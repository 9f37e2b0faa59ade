package broker

import (
	"context"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// withoutLineBreaks cleans a name in a declare, bind or delete, as RabbitMQ does.
var withoutLineBreaks = strings.NewReplacer("\n", "", "\r", "").Replace

// DeclareExchange creates an exchange in the client's vhost, or checks that the existing one is equivalent.
func (c *Client) DeclareExchange(ctx context.Context, x topology.Exchange) error {
	x.VHost, x.Name = c.vhost, withoutLineBreaks(x.Name)
	needs := forwarding(onExchange(topology.Configure, x.Name), x.Arguments, topology.AlternateExchangeArgument)
	_, err := c.submitWith(ctx, topology.DeclareExchange{Exchange: x}, needs...)
	return err
}

// InspectExchange checks that an exchange exists.
func (c *Client) InspectExchange(ctx context.Context, name string) error {
	if name = withoutLineBreaks(name); name == "" {
		return errs.New(errs.Forbidden, "operation not permitted on the default exchange")
	}
	if err := c.authorize(ctx); err != nil {
		return err
	}
	if c.broker.table.Exchange(c.vhost, name) == nil {
		return topology.NoExchange(c.vhost, name)
	}
	return nil
}

// DeleteExchange removes an exchange and its bindings. A missing exchange is no error.
func (c *Client) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	name = withoutLineBreaks(name)
	_, err := c.submitWith(ctx, topology.DeleteExchange{VHost: c.vhost, Name: name, IfUnused: ifUnused}, onExchange(topology.Configure, name))
	return err
}

// Bind adds a binding in the client's vhost.
func (c *Client) Bind(ctx context.Context, binding topology.Binding) error {
	binding = c.place(binding)
	return c.changeBinding(ctx, binding, topology.Bind{Binding: binding, Connection: c.owner})
}

// Unbind removes a binding in the client's vhost.
func (c *Client) Unbind(ctx context.Context, binding topology.Binding) error {
	binding = c.place(binding)
	return c.changeBinding(ctx, binding, topology.Unbind{Binding: binding, Connection: c.owner})
}

func (c *Client) place(b topology.Binding) topology.Binding {
	b.VHost, b.Source, b.Destination = c.vhost, withoutLineBreaks(b.Source), withoutLineBreaks(b.Destination)
	return b
}
