package client

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// These methods are those of broker.Conn, so that a link treats a local end and a remote one alike. Once the
// connection consumes or publishes, a refusal ends it.

// DeclareQueue creates a queue, or checks that the existing one is equivalent.
func (c *Conn) DeclareQueue(ctx context.Context, d broker.QueueDeclaration) (broker.QueueStatus, error) {
	return c.declareQueue(ctx, frame.Declare{Name: d.Name, Durable: d.Durable, Exclusive: d.Exclusive, AutoDelete: d.AutoDelete, Arguments: d.Arguments})
}

// InspectQueue is a passive declare.
func (c *Conn) InspectQueue(ctx context.Context, name string) (broker.QueueStatus, error) {
	return c.declareQueue(ctx, frame.Declare{Name: name, Passive: true})
}

func (c *Conn) declareQueue(ctx context.Context, d frame.Declare) (broker.QueueStatus, error) {
	arguments, err := c.callNaming(ctx, d.Name, d.Encode(channel, frame.QueueDeclare), frame.QueueDeclareOK)
	if err != nil {
		return broker.QueueStatus{}, err
	}
	name, ready, consumers, err := frame.DecodeDeclared(arguments)
	return broker.QueueStatus{Name: name, Ready: uint64(ready), Consumers: uint64(consumers)}, err
}

// DeleteQueue removes a queue and returns how many messages were ready.
func (c *Conn) DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (uint64, error) {
	arguments, err := c.callNaming(ctx, name, frame.Removal{Name: name, IfUnused: ifUnused, IfEmpty: ifEmpty}.Encode(channel, frame.QueueDelete), frame.QueueDeleteOK)
	if err != nil {
		return 0, err
	}
	ready, err := frame.DecodeCounted(arguments)
	return uint64(ready), err
}

// DeclareExchange creates an exchange, or checks that the existing one is equivalent.
func (c *Conn) DeclareExchange(ctx context.Context, x topology.Exchange) error {
	d := frame.Declare{Name: x.Name, Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal, Arguments: x.Arguments}
	_, err := c.callNaming(ctx, x.Name, d.Encode(channel, frame.ExchangeDeclare), frame.ExchangeDeclareOK)
	return err
}

// InspectExchange checks that an exchange exists.
func (c *Conn) InspectExchange(ctx context.Context, name string) error {
	_, err := c.callNaming(ctx, name, frame.Declare{Name: name, Passive: true}.Encode(channel, frame.ExchangeDeclare), frame.ExchangeDeclareOK)
	return err
}

// DeleteExchange removes an exchange and its bindings.
func (c *Conn) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	_, err := c.callNaming(ctx, name, frame.Removal{Name: name, IfUnused: ifUnused}.Encode(channel, frame.ExchangeDelete), frame.ExchangeDeleteOK)
	return err
}

// Bind adds a binding.
func (c *Conn) Bind(ctx context.Context, b topology.Binding) error {
	if b.ToExchange {
		return c.changeBinding(ctx, b, frame.ExchangeBind, frame.ExchangeBindOK)
	}
	return c.changeBinding(ctx, b, frame.QueueBind, frame.QueueBindOK)
}

// Unbind removes a binding.
func (c *Conn) Unbind(ctx context.Context, b topology.Binding) error {
	if b.ToExchange {
		return c.changeBinding(ctx, b, frame.ExchangeUnbind, frame.ExchangeUnbindOK)
	}
	return c.changeBinding(ctx, b, frame.QueueUnbind, frame.QueueUnbindOK)
}

func (c *Conn) changeBinding(ctx context.Context, b topology.Binding, method, expected frame.Method) error {
	_, err := c.call(ctx, frame.Binding{Destination: b.Destination, Source: b.Source, Key: b.Key, Arguments: b.Arguments}.Encode(channel, method), expected)
	return err
}

// callNaming refuses a name that the encoder has cut short, and that would mean another object.
func (c *Conn) callNaming(ctx context.Context, name string, request []byte, expected frame.Method) ([]byte, error) {
	if len(name) > amqp.MaxShortString {
		return nil, errs.New(errs.Invalid, "the name %q has %d bytes, expected at most %d", name, len(name), amqp.MaxShortString)
	}
	return c.call(ctx, request, expected)
}
