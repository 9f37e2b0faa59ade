package broker

import (
	"cmp"
	"context"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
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
		return errs.New(errs.NotAllowed, "vhost %s not found", c.vhost)
	}
	if user == nil || table.Permission(c.user, c.vhost) == nil {
		return c.vhostRefused(errs.NotAllowed)
	}
	c.userCreated, c.vhostCreated = user.Created, vhost.Created
	return nil
}

func (c *Client) vhostRefused(code errs.Kind) error {
	return errs.New(code, "access to vhost '%s' refused for user '%s'", c.vhost, c.user)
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
		s.revoked = errs.New(errs.Disconnected, "user '%s' is deleted", c.user)
	case vhost == nil || vhost.Created != c.vhostCreated:
		s.revoked = errs.New(errs.Disconnected, "vhost '%s' is deleted", c.vhost)
	case s.rights.Permission() == nil:
		s.revoked = c.vhostRefused(errs.Disconnected)
	default:
		s.impersonates = auth.Has(user, auth.Impersonator)
	}
	if s.revoked != nil {
		s.rights = new(topology.Rights)
	}
	c.standing.Store(s)
	return s
}

func onQueue(right topology.Right, name string) topology.Need {
	return topology.Need{Right: right, Kind: "queue", Name: name}
}

func onExchange(right topology.Right, name string) topology.Need {
	return topology.Need{Right: right, Kind: "exchange", Name: cmp.Or(name, defaultExchangeName)}
}

// forwarding adds what it takes to have the broker pass messages on to the exchange that an
// argument names. Otherwise a declaration would be a way to read or write without the right.
func forwarding(declared topology.Need, arguments amqp.Table, argument string) []topology.Need {
	if to, ok := arguments[argument].(string); ok {
		return []topology.Need{declared, {Right: topology.Read, Kind: declared.Kind, Name: declared.Name}, onExchange(topology.Write, to)}
	}
	return []topology.Need{declared}
}

// authorize is check by a table that holds every change that was answered before the call.
func (c *Client) authorize(ctx context.Context, needs ...topology.Need) error {
	if err := c.awaitLease(ctx); err != nil {
		return err
	}
	return c.check(needs...)
}

// check refuses the first need that the client's rights do not cover.
func (c *Client) check(needs ...topology.Need) error {
	s := c.stand()
	if s.revoked != nil {
		return s.revoked
	}
	return s.rights.Check(needs...)
}

// submitWith makes a change that takes these rights, which must still hold when it commits.
func (c *Client) submitWith(ctx context.Context, change topology.Change, needs ...topology.Need) (topology.Result, error) {
	if err := c.authorize(ctx, needs...); err != nil {
		return topology.Result{}, err
	}
	mandate := topology.Mandate{User: c.user, Created: c.userCreated, VHost: c.vhost, Needs: needs}
	return c.submit(ctx, topology.Mandated{Mandate: mandate, Change: change})
}

// CheckRead refuses a client that may not take messages from the queue.
func (c *Client) CheckRead(queue string) error { return c.check(onQueue(topology.Read, queue)) }

// changeBinding binds or unbinds b.
func (c *Client) changeBinding(ctx context.Context, b topology.Binding, change topology.Change) error {
	needs := []topology.Need{onQueue(topology.Write, b.Destination), onExchange(topology.Read, b.Source)}
	if b.ToExchange {
		needs[0] = onExchange(topology.Write, b.Destination)
	}
	if err := c.authorize(ctx, needs...); err != nil {
		return err
	}
	if err := c.Rights().CheckTopics(topology.Read, c.broker.table.Exchange(c.vhost, b.Source), b.Key); err != nil {
		return err
	}
	_, err := c.submitWith(ctx, change, needs...)
	return err
}

// checkPath holds a message to the topic permissions of every exchange on its way, or a user's own
// exchange would lead around them.
func (b *Broker) checkPath(vhost string, rights *topology.Rights, m *topology.Routable) error {
	keys := append([]string{string(m.Key)}, m.ExtraKeys...)
	for x := range b.table.Passes(vhost, m) {
		if err := rights.CheckTopics(topology.Write, x, keys...); err != nil {
			return err
		}
	}
	return nil
}

// checkDeadLetterKey refuses at once a queue none of whose dead letters could be forwarded.
func (c *Client) checkDeadLetterKey(arguments amqp.Table) error {
	exchange, _ := arguments["x-dead-letter-exchange"].(string)
	key, named := arguments["x-dead-letter-routing-key"].(string)
	if rights := c.Rights(); named && rights.LimitsTopics() {
		return c.broker.checkPath(c.vhost, rights, &topology.Routable{Exchange: []byte(exchange), Key: []byte(key)})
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
