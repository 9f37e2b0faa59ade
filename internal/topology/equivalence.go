package topology

import (
	"cmp"
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
)

// AlternateExchangeArgument names where an exchange sends what none of its bindings match.
const AlternateExchangeArgument = "alternate-exchange"

// An exchange of DelayedExchangeType matches as the type that DelayedTypeArgument names.
const (
	DelayedExchangeType = "x-delayed-message"
	DelayedTypeArgument = "x-delayed-type"
)

// IsDurable reports whether the declared queue outlives a cold start. An exclusive one cannot, so
// RabbitMQ disregards its flag.
func (d DeclareQueue) IsDurable() bool { return d.Durable && d.Owner == Owner{} }

// CheckEquivalent refuses a declaration that asks for another queue than this one.
func (q *Queue) CheckEquivalent(d DeclareQueue) error {
	if q.Owner != d.Owner {
		return q.locked()
	}
	r := q.resource()
	err := cmp.Or(
		r.sameValue("durable", d.IsDurable(), q.Durable),
		r.sameValue("auto_delete", d.AutoDelete, q.AutoDelete))
	for _, argument := range queueArguments {
		switch {
		case err != nil:
			return err
		case argument.name == queueTypeArgument:
			err = r.sameValue(argument.name, queueType(d.Arguments), queueType(q.Arguments))
		case argument.compared:
			err = r.sameArgument(argument.name, d.Arguments, q.Arguments)
		}
	}
	return cmp.Or(err, q.checkSameOrdering(d), q.checkSameStream(d))
}

// CheckEquivalent refuses a declaration that asks for another exchange than this one.
func (x *Exchange) CheckEquivalent(d Exchange) error {
	r := x.resource()
	var delayedType error
	if x.Type == DelayedExchangeType {
		delayedType = r.sameArgument(DelayedTypeArgument, d.Arguments, x.Arguments)
	}
	return cmp.Or(
		r.sameValue("type", d.Type, x.Type),
		r.sameValue("durable", d.Durable, x.Durable),
		r.sameValue("auto_delete", d.AutoDelete, x.AutoDelete),
		r.sameValue("internal", d.Internal, x.Internal),
		r.sameArgument(AlternateExchangeArgument, d.Arguments, x.Arguments),
		delayedType)
}

func (r resource) sameValue(name string, received, current any) error {
	if amqp.Equal(received, current) {
		return nil
	}
	return r.inequivalent(name, "'"+amqp.Describe(received)+"'", "'"+amqp.Describe(current)+"'")
}

func (r resource) sameArgument(name string, received, current amqp.Table) error {
	a, inReceived := received[name]
	b, inCurrent := current[name]
	switch {
	case inReceived == inCurrent:
		return r.sameValue(name, a, b)
	case inReceived:
		return r.inequivalent(name, withType(a), "none")
	}
	return r.inequivalent(name, "none", withType(b))
}

func withType(value any) string {
	return fmt.Sprintf("the value '%s' of type '%s'", amqp.Describe(value), amqp.TypeName(value))
}

func (r resource) inequivalent(name, received, current string) error {
	return errs.New(errs.Invalid,
		"inequivalent arg '%s' for %s: received %s but current is %s", name, r, received, current)
}
