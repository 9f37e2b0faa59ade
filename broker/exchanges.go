package broker

import (
	"context"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// withoutLineBreaks cleans a name in a declare, bind or delete, as RabbitMQ does.
var withoutLineBreaks = strings.NewReplacer("\n", "", "\r", "").Replace

// DeclareExchange creates an exchange in the connection's vhost, or checks that the existing one is equivalent.
func (c *Conn) DeclareExchange(ctx context.Context, x topology.Exchange) error {
	x.VHost, x.Name = c.vhost, withoutLineBreaks(x.Name)
	needs := forwarding(onExchange(topology.Configure, x.Name), x.Arguments, topology.AlternateExchangeArgument)
	return c.change(ctx, topology.DeclareExchange{Exchange: x}, needs...)
}

// InspectExchange checks that an exchange exists.
func (c *Conn) InspectExchange(ctx context.Context, name string) error {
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
func (c *Conn) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	name = withoutLineBreaks(name)
	return c.change(ctx, topology.DeleteExchange{VHost: c.vhost, Name: name, IfUnused: ifUnused}, onExchange(topology.Configure, name))
}

// Bind adds a binding in the connection's vhost.
func (c *Conn) Bind(ctx context.Context, binding topology.Binding) error {
	binding = c.place(binding)
	if topology.IsEventExchange(binding.VHost, binding.Source) && !c.access.current().monitors {
		return errs.New(errs.Forbidden, "exchange '%s' tells of every vhost, so binding to it takes the tag monitoring, which user '%s' lacks", binding.Source, c.User())
	}
	return c.changeBinding(ctx, binding, topology.Bind{Binding: binding, Connection: c.owner})
}

// Unbind removes a binding in the connection's vhost.
func (c *Conn) Unbind(ctx context.Context, binding topology.Binding) error {
	binding = c.place(binding)
	return c.changeBinding(ctx, binding, topology.Unbind{Binding: binding, Connection: c.owner})
}

func (c *Conn) place(b topology.Binding) topology.Binding {
	b.VHost, b.Source, b.Destination = c.vhost, withoutLineBreaks(b.Source), withoutLineBreaks(b.Destination)
	return b
}

func bindingNeeds(b topology.Binding) []topology.Need {
	if b.ToExchange {
		return []topology.Need{onExchange(topology.Write, b.Destination), onExchange(topology.Read, b.Source)}
	}
	return []topology.Need{onQueue(topology.Write, b.Destination), onExchange(topology.Read, b.Source)}
}

// changeBinding binds or unbinds b.
func (c *Conn) changeBinding(ctx context.Context, b topology.Binding, change topology.Change) error {
	if err := c.CheckBinding(ctx, b); err != nil {
		return err
	}
	return c.change(ctx, change, bindingNeeds(b)...)
}

// CheckBinding refuses a binding that the rights do not cover.
func (c *Conn) CheckBinding(ctx context.Context, b topology.Binding) error {
	if err := c.authorize(ctx, bindingNeeds(b)...); err != nil {
		return err
	}
	return c.access.rights().CheckTopics(topology.Read, c.broker.table.Exchange(c.vhost, b.Source), b.Key)
}

// change is submitWith, and an event if anything changed.
func (c *Conn) change(ctx context.Context, change topology.Change, needs ...topology.Need) error {
	result, err := c.submitWith(ctx, change, needs...)
	if result.Changed {
		c.emitChange(change)
	}
	return err
}

func (c *Conn) emitChange(change topology.Change) {
	c.broker.Emit(c.actor(), event.Of(c.broker.table, change)...)
}
