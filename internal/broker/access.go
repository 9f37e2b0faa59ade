package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/auth"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// standing is what a client's user may do, as of one version of the table.
type standing struct {
	version      ids.Version
	rights       *topology.Rights
	impersonates bool
	revoked      error // why the connection must close, or nil
}

const (
	// defaultExchangeName stands for the default exchange in permissions.
	defaultExchangeName = "amq.default"
	// maxRememberedExchanges bounds a publisher's memory of where it may write. It then starts afresh.
	maxRememberedExchanges = 64
)

// Gate checks the node's logins.
func (b *Broker) Gate() *auth.Gate { return b.gate }

// ClusterName is the name that clients are told.
func (b *Broker) ClusterName() string { return b.table.ClusterName() }

// Latest returns the queue under the current policies, or q itself once it is deleted.
func (b *Broker) Latest(q *topology.Queue) *topology.Queue { return cmp.Or(b.table.QueueByID(q.ID), q) }

// enter ties the client to its user and its vhost as they are now, so that later ones of the same
// names do not inherit it.
func (c *Client) enter() error {
	table := c.broker.table
	user, vhost := table.User(c.user), table.VHost(c.vhost)
	if vhost == nil {
		return amqp.Errorf(amqp.NotAllowed, "vhost %s not found", c.vhost)
	}
	if user == nil || table.Permission(c.user, c.vhost) == nil {
		return c.vhostRefused(amqp.NotAllowed)
	}
	c.userCreated, c.vhostCreated = user.Created, vhost.Created
	return nil
}

func (c *Client) vhostRefused(code amqp.Code) error {
	return amqp.Errorf(code, "access to vhost '%s' refused for user '%s'", c.vhost, c.user)
}

// Revoked returns why the client's connection must close: its user, vhost or permission is gone.
func (c *Client) Revoked() error { return c.stand().revoked }

// Rights returns the same pointer until the client's rights change.
func (c *Client) Rights() *topology.Rights { return c.stand().rights }

// stand costs a few atomic loads while the table is unchanged.
func (c *Client) stand() *standing {
	table := c.broker.table
	version := table.Version() // First, so that what follows is at least as new.
	if known := c.standing.Load(); known != nil && known.version == version {
		return known
	}
	s := &standing{version: version, rights: table.Rights(c.user, c.vhost)}
	switch user, vhost := table.User(c.user), table.VHost(c.vhost); {
	case user == nil || user.Created != c.userCreated:
		s.revoked = amqp.Errorf(amqp.ConnectionForced, "user '%s' is deleted", c.user)
	case vhost == nil || vhost.Created != c.vhostCreated:
		s.revoked = amqp.Errorf(amqp.ConnectionForced, "vhost '%s' is deleted", c.vhost)
	case s.rights.Permission() == nil:
		s.revoked = c.vhostRefused(amqp.ConnectionForced)
	default:
		s.impersonates = auth.Has(user, auth.Impersonator)
	}
	if s.revoked != nil {
		s.rights = new(topology.Rights)
	}
	c.standing.Store(s)
	return s
}

// need is one right to one queue or exchange.
type need struct {
	right      topology.Right
	kind, name string
}

func onQueue(right topology.Right, name string) need { return need{right, "queue", name} }

func onExchange(right topology.Right, name string) need {
	return need{right, "exchange", cmp.Or(name, defaultExchangeName)}
}

// forwarding adds what it takes to have the broker pass messages on to the exchange that an
// argument names. Otherwise a declaration would be a way to read or write without the right.
func forwarding(declared need, arguments amqp.Table, argument string) []need {
	if to, ok := arguments[argument].(string); ok {
		return []need{declared, {topology.Read, declared.kind, declared.name}, onExchange(topology.Write, to)}
	}
	return []need{declared}
}

// authorize is check by a table that holds every change that was answered before the call.
func (c *Client) authorize(ctx context.Context, needs ...need) error {
	if err := c.awaitLease(ctx); err != nil {
		return err
	}
	return c.check(needs...)
}

// check refuses the first need that the client's rights do not cover.
func (c *Client) check(needs ...need) error {
	s := c.stand()
	if s.revoked != nil {
		return s.revoked
	}
	for _, n := range needs {
		if !s.rights.Allows(n.right, n.name) {
			return amqp.Errorf(amqp.AccessRefused, "%s access to %s '%s' in vhost '%s' refused for user '%s'",
				n.right, n.kind, n.name, c.vhost, c.user)
		}
	}
	return nil
}

// CheckRead refuses a client that may not take messages from the queue.
func (c *Client) CheckRead(queue string) error { return c.check(onQueue(topology.Read, queue)) }

func (c *Client) authorizeBinding(ctx context.Context, b topology.Binding) error {
	destination := onQueue(topology.Write, b.Destination)
	if b.ToExchange {
		destination = onExchange(topology.Write, b.Destination)
	}
	if err := c.authorize(ctx, destination, onExchange(topology.Read, b.Source)); err != nil {
		return err
	}
	return c.checkTopics(c.Rights(), topology.Read, c.broker.table.Exchange(c.vhost, b.Source), b.Key)
}

func (c *Client) checkTopics(rights *topology.Rights, right topology.Right, x *topology.Exchange, keys ...string) error {
	if x == nil || x.Type != "topic" {
		return nil
	}
	if i := slices.IndexFunc(keys, func(key string) bool { return !rights.AllowsTopic(right, x.Name, key) }); i >= 0 {
		return amqp.Errorf(amqp.AccessRefused, "%s access to topic '%s' in exchange '%s' in vhost '%s' refused for user '%s'",
			right, keys[i], x.Name, c.vhost, c.user)
	}
	return nil
}

// writable spares a publisher the regular expressions, for as long as its rights stay the same.
type writable struct {
	rights     *topology.Rights
	everything bool
	exchanges  map[string]struct{}
}

func (c *Client) checkWrite(known *writable, rights *topology.Rights, exchange []byte) error {
	if known.rights != rights || len(known.exchanges) > maxRememberedExchanges {
		permission := rights.Permission()
		*known = writable{rights: rights, everything: permission != nil && permission.Write == ".*"}
	}
	if known.everything {
		return nil
	}
	if _, ok := known.exchanges[string(exchange)]; ok {
		return nil
	}
	if err := c.check(onExchange(topology.Write, string(exchange))); err != nil {
		return err
	}
	if known.exchanges == nil {
		known.exchanges = map[string]struct{}{}
	}
	known.exchanges[string(exchange)] = struct{}{}
	return nil
}
