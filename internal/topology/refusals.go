package topology

import (
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
)

// NoQueue is the refusal for a queue that does not exist.
func NoQueue(vhost, name string) *errs.Error {
	return errs.New(errs.NotFound, "no %s", resource{"queue", vhost, name})
}

// NoExchange is the refusal for an exchange that does not exist.
func NoExchange(vhost, name string) *errs.Error {
	return errs.New(errs.NotFound, "no %s", resource{"exchange", vhost, name})
}

// Exclusive reports whether the queue belongs to one connection.
func (q *Queue) Exclusive() bool { return q.Owner != Owner{} }

// CheckOwner refuses a connection the use of another's exclusive queue.
func (q *Queue) CheckOwner(connection Owner) error {
	if q.Exclusive() && q.Owner != connection {
		return q.locked()
	}
	return nil
}

func (q *Queue) locked() error {
	return errs.New(errs.Locked, "cannot obtain exclusive access to locked %s. "+
		"It could be originally declared on another connection or the exclusive property value "+
		"does not match that of the original declaration.", q.resource())
}

// resource names a queue or an exchange in a refusal.
type resource struct{ kind, vhost, name string }

func (r resource) String() string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", r.kind, r.name, r.vhost)
}

func (q *Queue) resource() resource    { return resource{"queue", q.VHost, q.Name} }
func (x *Exchange) resource() resource { return resource{"exchange", x.VHost, x.Name} }

// nameArgument reads an argument that names an exchange or a header.
func (r resource) nameArgument(arguments amqp.Table, argument string) (name string, present bool, err error) {
	value, present := arguments[argument]
	if !present {
		return "", false, nil
	}
	name, ok := value.(string)
	if !ok {
		return "", false, errs.New(errs.Invalid,
			"invalid type '%s' for arg '%s' in %s", amqp.TypeName(value), argument, r)
	}
	if problem := shortString(name); problem != "" {
		return "", false, r.invalid(argument, problem)
	}
	return name, true, nil
}

// NameArgument reads an argument that must be a name, if it is present.
func (x *Exchange) NameArgument(argument string) (name string, present bool, err error) {
	return x.resource().nameArgument(x.Arguments, argument)
}

func (r resource) invalid(argument, problem string) error {
	return errs.New(errs.Invalid, "invalid arg '%s' for %s: %s", argument, r, problem)
}

// CheckUnprotected refuses what would delete or purge a protected queue.
func (q *Queue) CheckUnprotected() error {
	if q.Protected {
		return invalid("%s is protected from deletion and purge: lift that first, with `trefoil queues unprotect`", q.resource())
	}
	return nil
}
