package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// Gate checks the logins of one node, over every protocol. It is safe for concurrent use.
type Gate struct {
	table     *routing.Table
	providers Providers
	logger    *slog.Logger
	emit      func(event.Actor, ...event.Event)
	throttle  *throttle
	failures  logging.Throttle[caller]
	oldLogins *lru.Cache[caller, oldLogin]
}

// Origin is where a login comes from.
type Origin struct {
	Address  netip.AddrPort
	Protocol string
}

// The reasons for a refusal. They are for the log: a client learns only that it was refused.
var (
	ErrCredentials = errors.New("wrong user name or password")
	ErrNotLoopback = errors.New("user 'guest' may connect from loopback only")
	ErrNoSuchUser  = errors.New("no user has the name in the certificate")
	ErrThrottled   = errors.New("too many logins from this address have failed")
	ErrNameTaken   = errors.New("the token has the name of one of the cluster's own users")
)

// ErrStarting says nothing about the credentials. An empty table has a guest that the cluster may have deleted.
var ErrStarting = errors.New("this node has not joined its cluster yet, so it does not know the users")

// failureEvents is how many failed logins of one caller become events in a minute. All are logged.
const failureEvents = 5

// New returns a gate that goes by the table as it stands.
func New(table *routing.Table, providers Providers, logger *slog.Logger, emit func(event.Actor, ...event.Event)) *Gate {
	g := &Gate{table: table, providers: providers, logger: logger, emit: emit, throttle: newThrottle()}
	g.oldLogins, _ = lru.New[caller, oldLogin](maxOldLogins) // Only a size of zero fails.
	g.failures.Burst, g.failures.Interval = failureEvents, time.Minute
	return g
}

// TakesTokens reports whether OAuth 2 is on.
func (g *Gate) TakesTokens() bool { return g.providers.Tokens != nil }

// Login checks a password, which may be a token, and where the user connects from. A name that the table has
// is never put to the directory. A refusal is logged, and returns only after a delay of up to a few seconds,
// or when ctx ends.
func (g *Gate) Login(ctx context.Context, name, password string, from Origin) (*Principal, error) {
	token := g.TakesTokens() && isToken(password)
	return g.admit(ctx, name, from, func(user *topology.User) (*Principal, error) {
		principal, err := g.checkPassword(user, password, from)
		switch {
		case err == nil:
			return principal, nil
		case token:
			return g.ask(ctx, g.providers.Tokens, "", password)
		case user == nil && g.providers.Directory != nil && !isToken(password):
			return g.ask(ctx, g.providers.Directory, name, password)
		}
		return nil, err
	})
}

func (g *Gate) checkPassword(user *topology.User, password string, from Origin) (*Principal, error) {
	user = cmp.Or(user, new(topology.User)) // An unknown name takes as long as a wrong password.
	principal := Of(user)
	old := !user.Password.Matches(password)
	if principal.password = user.Password; old {
		if principal.password = user.OldPassword; !user.OldPassword.Matches(password) {
			return nil, ErrCredentials
		}
	}
	if user.Name == topology.GuestName && !from.Address.Addr().Unmap().IsLoopback() {
		return nil, ErrNotLoopback
	}
	if old {
		g.noteOldLogin(principal, from.Address.Addr().Unmap())
	}
	return principal, nil
}

// ask refuses a name of the table, whose owner's connections and messages could then be taken for the newcomer's.
func (g *Gate) ask(ctx context.Context, provider Provider, name, secret string) (*Principal, error) {
	identity, err := provider.Identify(ctx, name, secret)
	switch {
	case err != nil:
		return nil, err
	case identity.Name == "" || len(identity.Name) > topology.MaxNameBytes:
		return nil, fmt.Errorf("the user's name has %d bytes, expected 1 to %d", len(identity.Name), topology.MaxNameBytes)
	case g.table.User(identity.Name) != nil:
		return nil, ErrNameTaken
	}
	return Vouched(identity), nil
}

// LoginCertified is Login for a name that a verified certificate vouches for.
func (g *Gate) LoginCertified(ctx context.Context, name string, from Origin) (*Principal, error) {
	return g.admit(ctx, name, from, func(user *topology.User) (*Principal, error) {
		switch {
		case user == nil:
			return nil, ErrNoSuchUser
		case name == topology.GuestName && !from.Address.Addr().Unmap().IsLoopback():
			return nil, ErrNotLoopback
		}
		return Of(user), nil
	})
}

// LoginToken is Login for what can only be a token.
func (g *Gate) LoginToken(ctx context.Context, token string, from Origin) (*Principal, error) {
	return g.admit(ctx, "", from, func(*topology.User) (*Principal, error) {
		if !g.TakesTokens() {
			return nil, errors.New("a token was sent, but OAuth 2 is not set up")
		}
		return g.ask(ctx, g.providers.Tokens, "", token)
	})
}

func (g *Gate) admit(ctx context.Context, name string, from Origin, verify func(*topology.User) (*Principal, error)) (*Principal, error) {
	if g.table.Version() == 0 {
		return nil, ErrStarting
	}
	// The cut bounds memory and logs, and leaves a name that is too long as unknown as it was.
	who := caller{from.Address.Addr().Unmap(), name[:min(len(name), topology.MaxNameBytes+1)]}
	if isToken(name) {
		who.name = "(a token)"
	}
	err := ErrThrottled
	if wait, ok := g.throttle.turn(who); ok && (wait == 0 || wake.Sleep(ctx, wait, nil)) {
		var principal *Principal
		if principal, err = verify(g.table.User(name)); err == nil {
			return principal, nil
		}
	}
	g.report(who, from, err)
	// An attempt that was never checked is no failure, or a busy client with the right password would stay throttled.
	switch _, unavailable := errors.AsType[*Unavailable](err); {
	case unavailable:
		wake.Sleep(ctx, firstDelay, nil)
	case errors.Is(err, ErrThrottled):
		wake.Sleep(ctx, longestDelay, nil)
	default:
		wake.Sleep(ctx, g.throttle.fail(who), nil)
	}
	return nil, err
}

func (g *Gate) report(who caller, from Origin, cause error) {
	g.logger.Warn("refused a login", "user", who.name, "client", who.address, "reason", cause)
	if g.failures.Allow(who) {
		g.emit(event.Actor{User: who.name, Address: from.Address, Protocol: from.Protocol}, event.Event{
			Kind: event.LoginFailed, Name: who.name,
			Details: amqp.Table{"reason": cause.Error(), "peer_host": who.address.String(), "peer_port": int32(from.Address.Port())},
		})
	}
}
