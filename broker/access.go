package broker

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// access follows what one principal may do in one vhost. It is safe for concurrent use.
type access struct {
	table     *routing.Table
	principal atomic.Pointer[auth.Principal] // A renewed token replaces it.
	vhost     string
	client    string
	created   ids.Version // of the vhost, so that a later one of its name is another
	latest    atomic.Pointer[permissions]
	enforced  atomic.Pointer[topology.Rights] // what the subscriptions were last checked against
}

// permissions is access as of one version of the table.
type permissions struct {
	version      ids.Version
	of           *auth.Principal
	rights       *topology.Rights // the same pointer until they change
	granted      *topology.Rights // before the client id was filled in
	impersonates bool
	monitors     bool
	revoked      error // why the connection must close, or nil
}

const (
	// defaultExchangeName stands for the default exchange in permissions.
	defaultExchangeName = "amq.default"
	// maxRememberedExchanges bounds a publisher's memory of where it may write. It then starts afresh.
	maxRememberedExchanges = 64
)

func (a *access) open(table *routing.Table, principal *auth.Principal, vhost string) error {
	v := table.VHost(vhost)
	if v == nil {
		return errs.New(errs.NotAllowed, "vhost %s not found", vhost)
	}
	a.table, a.vhost, a.created = table, vhost, v.Created
	a.principal.Store(principal)
	if a.current().revoked != nil {
		return a.vhostRefused(errs.NotAllowed)
	}
	return nil
}

func (a *access) vhostRefused(kind errs.Kind) error {
	return errs.New(kind, "access to vhost '%s' refused for user '%s'", a.vhost, a.principal.Load().Name)
}

func (a *access) rights() *topology.Rights { return a.current().rights }

// current costs a few atomic loads while the table is unchanged.
func (a *access) current() *permissions {
	principal := a.principal.Load()
	who, none := principal, func(revoked error) *permissions { return &permissions{rights: new(topology.Rights), revoked: revoked} }
	if !who.Expires.IsZero() && !time.Now().Before(who.Expires) {
		return none(expiredLogin{errs.New(errs.Disconnected, "the login of user '%s' has expired", who.Name)})
	}
	version := a.table.Version() // First, so that what follows is at least as new.
	known := a.latest.Load()
	if known != nil && known.of != principal {
		known = nil
	}
	var rights *topology.Rights
	switch {
	case known != nil && known.version == version:
		return known
	case known != nil && who.Scoped:
		rights = known.granted
	case who.Scoped:
		rights = who.RightsIn(a.table, a.vhost)
	default:
		user := a.table.User(who.Name)
		if user == nil || user.Created != who.Created {
			return none(errs.New(errs.Disconnected, "user '%s' is deleted", who.Name))
		}
		who, rights = auth.Of(user), a.table.Rights(who.Name, a.vhost)
	}
	if vhost := a.table.VHost(a.vhost); vhost == nil || vhost.Created != a.created {
		return none(errs.New(errs.Disconnected, "vhost '%s' is deleted", a.vhost))
	}
	if rights == nil || rights.Permission() == nil {
		return none(a.vhostRefused(errs.Disconnected))
	}
	p := &permissions{version: version, of: principal, granted: rights, impersonates: who.Has(auth.Impersonator), monitors: who.Has(auth.Monitoring)}
	if known != nil && known.granted == rights {
		p.rights = known.rights
	} else {
		p.rights = rights.ForClient(a.client)
	}
	a.latest.Store(p)
	return p
}

// check refuses the first need that the rights do not cover.
func (a *access) check(needs ...topology.Need) error {
	p := a.current()
	if p.revoked != nil {
		return p.revoked
	}
	return p.rights.Check(needs...)
}

func (a *access) checkRead(queue string) error { return a.check(onQueue(topology.Read, queue)) }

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

// checkPath holds a message to the topic permissions of every exchange on its way, or a user's own
// exchange would lead around them.
func checkPath(table *routing.Table, vhost string, rights *topology.Rights, m *topology.Routable) error {
	keys := append([]string{string(m.Key)}, m.ExtraKeys...)
	for x := range table.Passes(vhost, m) {
		if err := rights.CheckTopics(topology.Write, x, keys...); err != nil {
			return err
		}
	}
	return nil
}

// checkDeadLetterKey refuses at once a queue none of whose dead letters could be forwarded.
func (a *access) checkDeadLetterKey(arguments amqp.Table) error {
	exchange, _ := arguments["x-dead-letter-exchange"].(string)
	key, named := arguments["x-dead-letter-routing-key"].(string)
	if rights := a.rights(); named && rights.LimitsTopics() {
		return checkPath(a.table, a.vhost, rights, &topology.Routable{Exchange: []byte(exchange), Key: []byte(key)})
	}
	return nil
}

// writable spares a publisher the regular expressions, for as long as its rights stay the same.
type writable struct {
	rights     *topology.Rights
	everything bool
	exchanges  map[string]struct{}
}

func (a *access) checkWrite(known *writable, rights *topology.Rights, exchange []byte) error {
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
	if err := a.check(onExchange(topology.Write, string(exchange))); err != nil {
		return err
	}
	if known.exchanges == nil {
		known.exchanges = map[string]struct{}{}
	}
	known.exchanges[string(exchange)] = struct{}{}
	return nil
}
