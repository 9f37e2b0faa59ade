package broker

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Conn is one principal's connection to one vhost. It belongs to the incarnation at which it opened.
// Its methods check the principal's rights. They are safe for concurrent use, and those that take a
// context may wait until it ends.
type Conn struct {
	broker *Broker
	vhost  string
	owner  topology.Owner
	info   ConnInfo
	ctx    context.Context
	end    context.CancelCauseFunc

	access    access
	window    window
	exclusive exclusiveQueues
	published tally[ids.Queue]
	channels  channels
	unflushed []*Subscription // as of Close
	// Deliveries have a queue of their own, because they wait for disks and sockets.
	signals, deliveries wakeQueue
	changed             waker

	publishes atomic.Bool // it has tried to, so alarms concern it
	blocked   atomic.Bool // as the front was last told
	storing   atomic.Bool // it has changed a store, and not waited for that
	consumers atomic.Int32
	readers   atomic.Int32  // those of streams
	stores    atomic.Uint64 // of offsets, ever
	mailBytes atomic.Int64  // waiting in its mailboxes
	sweepAt   atomic.Int64  // by the registry's clock
}

// ConnInfo is what a front knows of a connection.
type ConnInfo struct {
	// Listing is for operators. The core fills in the user, the vhost, the state and the channels.
	Listing activity.Connection
	// Bytes may be nil.
	Bytes *activity.Bytes
	// Transient marks a connection for one request, which is not listed and counts against no limit.
	Transient bool
	// Vouched lets it publish under the id of any user, which somebody has checked before.
	Vouched bool
	// ClientID is what Claim takes, and what topic permissions may name.
	ClientID string
}

// SettleTimeout bounds the wait for queues to commit what a close or a cancel did. The client is then
// answered anyway, and the effect follows.
const SettleTimeout = 2 * time.Second

// Connect opens a vhost. The caller must Close the connection.
func (b *Broker) Connect(ctx context.Context, principal *auth.Principal, vhost string, info ConnInfo) (*Conn, error) {
	var sender ids.Sender
	for sender.Incarnation == 0 {
		if b.AwaitLease(ctx) != nil || ctx.Err() != nil {
			return nil, ErrNoMajority
		}
		sender = b.cluster.Sender()
	}
	c := &Conn{broker: b, vhost: vhost, info: info, owner: topology.Owner{Sender: sender, Connection: b.registry.numbers.Add(1)}}
	c.access.client = info.ClientID
	if err := c.access.open(b.table, principal, vhost); err != nil {
		return nil, err
	}
	c.info.Listing.Owner, c.info.Listing.ConnectedAt = c.owner, time.Now()
	c.ctx, c.end = context.WithCancelCause(context.Background())
	c.window.budget, c.window.account = &b.budget, b.budget.Open()
	c.signals.tasks, c.deliveries.tasks = &b.tasks, &b.tasks
	c.countUsage(1, 0)
	if err := c.checkConnectionLimits(ctx); err != nil {
		c.countUsage(-1, 0)
		return nil, err
	}
	b.registry.add(c)
	c.announce(event.ConnectionOpened)
	return c, nil
}

// Notify sets two wake functions, once and before any channel opens. changed runs when Err or Blocked
// has changed. idle runs after a series of other wake functions, so that they can share one write.
func (c *Conn) Notify(changed, idle func()) {
	c.signals.setIdle(idle)
	c.deliveries.setIdle(idle)
	c.signals.attach(&c.changed, changed)
}

// User is who logged in.
func (c *Conn) User() string { return c.access.principal.Load().Name }

// Renew replaces the connection's token, and with it its rights. A password does not expire, so it is not looked at.
// After an error the front must close the connection.
func (c *Conn) Renew(ctx context.Context, token string) error {
	if c.access.principal.Load().Expires.IsZero() {
		return nil
	}
	renewed, err := c.broker.gate.LoginToken(ctx, token, auth.Origin{Address: c.info.Listing.Peer, Protocol: c.info.Listing.Protocol})
	if down, ok := errors.AsType[*auth.Unavailable](err); ok {
		return errs.New(errs.NotAllowed, "%s", down.Told())
	}
	switch {
	case err != nil:
		return errs.New(errs.NotAllowed, "the new token was refused: for details see the broker's log")
	case renewed.Name != c.User():
		return errs.New(errs.NotAllowed, "the new token is of user '%s', but the connection is of user '%s'", renewed.Name, c.User())
	}
	c.access.principal.Store(renewed)
	c.broker.registry.changed.Fire()
	return nil
}

// Principal is who logged in, as of the latest token.
func (c *Conn) Principal() *auth.Principal { return c.access.principal.Load() }

// VHost is the vhost that the connection opened.
func (c *Conn) VHost() string { return c.vhost }

// Done is closed when the connection has ended: it was revoked, expired, cut off or closed.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err says why the connection has ended, or is nil.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// End stops the connection's deliveries and requeues what it holds. It does not wait.
func (c *Conn) End(cause error) {
	if c.Err() == nil {
		c.end(cause)
		stopChannels(c.channels.all()...)
		c.signals.wake(&c.changed)
	}
}

// Close ends the connection and deletes its exclusive queues. It waits for the queues, so that the
// client's next step sees the effect through any node. If ctx ends first, the work goes on.
// No other call may be running, or follow, except to settle a delivery that needs no ack.
func (c *Conn) Close(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.broker.ctx, cancel)()
	c.End(ErrClosed)
	c.countUsage(-1, 0)
	removed := c.removeExclusive()
	channels := c.channels.all()
	c.unflushed = awaitChannels(ctx, channels...)
	for _, ch := range channels {
		ch.Close()
	}
	if c.info.ClientID == "" { // Otherwise the client's next connection does not wait for that: see DiscardExclusive.
		wake.On(ctx, removed)
	}
	c.handOverTally()
	c.broker.registry.remove(c)
	c.announce(event.ConnectionClosed)
}

// sender is the connection's way to a queue.
func (c *Conn) sender(q ids.Queue) queue.Sender {
	return c.broker.config.Queues.Sender(q, c.owner.Sender.Incarnation)
}

func (c *Conn) incarnationEnded() bool { return c.broker.cluster.Sender() != c.owner.Sender }

// authorize checks rights by a table that holds every change that was answered before the call.
func (c *Conn) authorize(ctx context.Context, needs ...topology.Need) error {
	if err := c.awaitLease(ctx); err != nil {
		return err
	}
	return c.access.check(needs...)
}

func (c *Conn) awaitLease(ctx context.Context) error {
	err := c.broker.AwaitLease(ctx)
	if err == nil && c.incarnationEnded() {
		return ErrIncarnationEnded
	}
	return err
}

// submit has the catalog decide on a change. After errs.Failed it may or may not have committed.
func (c *Conn) submit(ctx context.Context, change topology.Change) (topology.Result, error) {
	if err := c.awaitLease(ctx); err != nil {
		return topology.Result{}, err
	}
	result, err := c.broker.cluster.Submit(ctx, change)
	if err != nil && errs.KindOf(err) == 0 {
		err = errs.New(errs.Failed, "the cluster did not answer, so the change may or may not take effect: %v", err)
	}
	return result, err
}

// submitWith makes a change that takes these rights, which must still hold when it commits.
func (c *Conn) submitWith(ctx context.Context, change topology.Change, needs ...topology.Need) (topology.Result, error) {
	if err := c.authorize(ctx, needs...); err != nil {
		return topology.Result{}, err
	}
	p := c.access.principal.Load()
	mandate := topology.Mandate{User: p.Name, Created: p.Created, VHost: c.vhost, Needs: needs}
	if rights := c.access.rights(); p.Scoped && rights.Permission() != nil { // Without one it has just expired, and the name is refused.
		mandate = topology.Mandate{User: rights.Author(), VHost: c.vhost, Scoped: true}
	}
	return c.submit(ctx, topology.Mandated{Mandate: mandate, Change: change})
}
