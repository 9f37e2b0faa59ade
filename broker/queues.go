package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// QueueDeclaration is a client's description of a queue. An empty name asks for a generated one.
type QueueDeclaration struct {
	Name                           string
	Durable, Exclusive, AutoDelete bool
	Arguments                      amqp.Table
}

// QueueStatus is the answer to a declaration.
type QueueStatus struct {
	Name             string
	Ready, Consumers uint64
	created          bool
}

const (
	// closedCheckTimeout bounds the question whether a conflicting queue has just closed itself.
	// Without an answer the conflict stands.
	closedCheckTimeout = 2 * time.Second
	// randomNameBytes makes a generated name unguessable, and as long as RabbitMQ's.
	randomNameBytes = 16
)

// RandomName returns prefix followed by unguessable characters.
func RandomName(prefix string) string {
	var random [randomNameBytes]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return prefix + base64.RawURLEncoding.EncodeToString(random[:])
}

// DeclareQueue creates a queue, or checks that the existing one is equivalent.
func (c *Conn) DeclareQueue(ctx context.Context, d QueueDeclaration) (QueueStatus, error) {
	name := withoutLineBreaks(d.Name)
	switch {
	case name == "":
		name = RandomName("amq.gen-")
	case isReplyQueue(name):
		return c.inspectReplyQueue(ctx, name)
	case strings.HasPrefix(name, "amq."):
		return QueueStatus{}, errs.New(errs.Forbidden, "queue name '%s' contains reserved prefix 'amq.*'", name)
	}
	if topology.IsMQTTType(d.Arguments) {
		return QueueStatus{}, errs.New(errs.Invalid, "invalid arg 'x-queue-type' for queue '%s' in vhost '%s': only MQTT has that type", name, c.vhost)
	}
	return c.declare(ctx, name, d)
}

func (c *Conn) declare(ctx context.Context, name string, d QueueDeclaration) (QueueStatus, error) {
	needs := forwarding(onQueue(topology.Configure, name), d.Arguments, "x-dead-letter-exchange")
	if err := cmp.Or(c.authorize(ctx, needs...), c.access.checkDeadLetterKey(d.Arguments)); err != nil {
		return QueueStatus{}, err
	}
	c.outlastOwner(ctx, name)
	change := topology.DeclareQueue{
		VHost: c.vhost, Name: name, Durable: d.Durable, AutoDelete: d.AutoDelete,
		Arguments: d.Arguments, Connection: c.owner,
	}
	if d.Exclusive {
		change.Owner = c.owner
	}
	for {
		status, closed, err := c.declareOnce(ctx, change, needs)
		if closed == 0 {
			if err == nil {
				c.channels.countDeclaration()
			}
			return status, err
		}
		if _, err := c.submit(ctx, topology.DeleteQueue{ID: closed}); err != nil {
			return QueueStatus{}, err
		}
	}
}

// declareOnce returns the id of a closed queue if one still occupies the name.
func (c *Conn) declareOnce(ctx context.Context, change topology.DeclareQueue, needs []topology.Need) (QueueStatus, ids.Queue, error) {
	result, err := c.submitWith(ctx, change, needs...)
	if change.Owner == c.owner {
		c.exclusive.record(c.broker.table, change, result.Queue, err)
	}
	if err != nil {
		if q := c.broker.table.Queue(c.vhost, change.Name); q != nil && c.closedItself(ctx, q) {
			return QueueStatus{}, q.ID, nil
		}
		return QueueStatus{}, 0, err
	}
	if result.Changed {
		c.emitChange(change)
		for _, warning := range c.broker.table.Warnings(c.vhost, change.Arguments) {
			if c.broker.warnings.Allow(warning) {
				c.broker.config.Logger.Warn("declared a queue that will not work as asked", "vhost", c.vhost, "queue", change.Name, "warning", warning)
			}
		}
		return QueueStatus{Name: change.Name, created: true}, 0, nil
	}
	q := c.broker.table.QueueByID(result.Queue)
	if q == nil {
		return QueueStatus{}, result.Queue, nil
	}
	status, err := c.inspect(ctx, q)
	if errors.Is(err, queue.ErrGone) {
		return QueueStatus{}, q.ID, nil
	}
	return status, 0, queueError(q, err)
}

// closedItself reports whether a queue has expired or auto-deleted, though the table still has it.
func (c *Conn) closedItself(ctx context.Context, q *topology.Queue) bool {
	if settings := q.Behaviour.Settings; ctx.Err() != nil || !settings.AutoDelete && !settings.Expires.Set {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, closedCheckTimeout)
	defer cancel()
	return errors.Is(flush(ctx, c.sender(q.ID)), queue.ErrGone)
}

// InspectQueue is a passive declare.
func (c *Conn) InspectQueue(ctx context.Context, name string) (QueueStatus, error) {
	if name = withoutLineBreaks(name); isReplyQueue(name) {
		return c.inspectReplyQueue(ctx, name)
	}
	q, err := c.find(ctx, name)
	if err != nil {
		return QueueStatus{}, err
	}
	status, err := c.inspect(ctx, q)
	return status, queueError(q, err)
}

func (c *Conn) inspect(ctx context.Context, q *topology.Queue) (QueueStatus, error) {
	if isRelay(q) {
		return QueueStatus{Name: q.Name, Consumers: 1}, nil
	}
	return await(ctx, func(done func(QueueStatus, error)) {
		c.sender(q.ID).Inspect(func(ready, consumers uint64, err error) {
			if errors.Is(err, queue.ErrInterrupted) {
				err = nil // An application that declares it at its start must still reach its other queues.
			}
			done(QueueStatus{Name: q.Name, Ready: ready, Consumers: consumers}, err)
		})
	}, nil)
}

// PurgeQueue removes the ready, delayed and parked messages and returns their number.
func (c *Conn) PurgeQueue(ctx context.Context, name string) (uint64, error) {
	q, err := c.find(ctx, name, topology.Read)
	if err != nil {
		return 0, err
	}
	if err := cmp.Or(refuseStream(q, "queue.purge"), q.CheckUnprotected(), c.checkStoreRight(q)); err != nil {
		return 0, err
	}
	removed, err := await(ctx, c.sender(q.ID).Purge, nil)
	if err == nil {
		c.emit(event.QueuePurged, name, removed)
	}
	return removed, queueError(q, err)
}

// DeleteQueue removes a queue and returns how many messages were ready. A missing queue is no error.
func (c *Conn) DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (uint64, error) {
	q, err := c.find(ctx, withoutLineBreaks(name), topology.Configure)
	if errs.KindOf(err) == errs.NotFound {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	if err := cmp.Or(q.CheckUnprotected(), c.checkStoreRight(q)); err != nil {
		return 0, err
	}
	ready, err := c.closeQueue(ctx, q.ID, ifUnused, ifEmpty)
	// Nobody knows whether an undecided queue is empty, but it has no consumers.
	if err != nil && !errors.Is(err, queue.ErrGone) && (ifEmpty || !errors.Is(err, queue.ErrUndecided)) {
		return 0, queueError(q, err)
	}
	events, closedHere := c.deletionOf(q, ready), err == nil
	result, err := c.submit(ctx, topology.DeleteQueue{ID: q.ID})
	if closedHere || result.Changed { // A closed queue goes, even if the catalog has not answered.
		c.broker.Emit(c.actor(), events...)
	}
	return ready, err
}

func (c *Conn) closeQueue(ctx context.Context, q ids.Queue, ifUnused, ifEmpty bool) (uint64, error) {
	if declared := c.broker.table.QueueByID(q); declared != nil && isRelay(declared) {
		return 0, nil
	}
	return await(ctx, func(done func(uint64, error)) { c.sender(q).Close(ifUnused, ifEmpty, done) }, nil)
}

// source finds a queue that the client wants to take messages from.
func (c *Conn) source(ctx context.Context, name string) (*topology.Queue, error) {
	q, err := c.find(ctx, name, topology.Read)
	if err != nil {
		return nil, err
	}
	return q, refuseStore(q)
}

// browsable finds a queue whose messages the client wants to see or remove.
func (c *Conn) browsable(ctx context.Context, name string) (*topology.Queue, error) {
	q, err := c.find(ctx, name, topology.Read)
	if err != nil {
		return nil, err
	}
	return q, c.checkStoreRight(q)
}

// SetQueueArguments replaces those of a queue. It does not check rights to a dead-letter exchange, so that must stay as it is.
func (c *Conn) SetQueueArguments(ctx context.Context, name string, arguments amqp.Table) error {
	_, err := c.submitWith(ctx, topology.SetQueueArguments{VHost: c.vhost, Name: name, Arguments: arguments}, onQueue(topology.Configure, name))
	return err
}

// Wake readies a queue for a command that is about to come, and does not wait. Like a passive
// declaration, it needs no right.
func (c *Conn) Wake(name string) {
	if q := c.broker.table.Queue(c.vhost, name); q != nil {
		c.sender(q.ID).Wake()
	}
}

func (c *Conn) find(ctx context.Context, name string, rights ...topology.Right) (*topology.Queue, error) {
	var needs []topology.Need
	for _, right := range rights {
		needs = append(needs, onQueue(right, name))
	}
	if err := c.authorize(ctx, needs...); err != nil {
		return nil, err
	}
	c.outlastOwner(ctx, name)
	q := c.broker.table.Queue(c.vhost, name)
	if q == nil {
		return nil, topology.NoQueue(c.vhost, name)
	}
	return q, q.CheckOwner(c.owner)
}
