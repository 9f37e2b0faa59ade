package auth

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// Gate checks the logins of one node, over every protocol. It is safe for concurrent use.
type Gate struct {
	table     *routing.Table
	logger    *slog.Logger
	throttle  *throttle
	oldLogins *lru.Cache[caller, oldLogin]
}

// The reasons for a refusal. They are for the log: a client learns only that it was refused.
var (
	ErrCredentials = errors.New("wrong user name or password")
	ErrNotLoopback = errors.New("user 'guest' may connect from loopback only")
	ErrNoSuchUser  = errors.New("no user has the name in the certificate")
	ErrThrottled   = errors.New("too many logins from this address have failed")
)

// ErrStarting says nothing about the credentials. An empty table has a guest that the cluster may have deleted.
var ErrStarting = errors.New("this node has not joined its cluster yet, so it does not know the users")

// New returns a gate that goes by the table as it stands.
func New(table *routing.Table, logger *slog.Logger) *Gate {
	oldLogins, _ := lru.New[caller, oldLogin](maxOldLogins) // Only a size of zero fails.
	return &Gate{table: table, logger: logger, throttle: newThrottle(), oldLogins: oldLogins}
}

// Login checks a user's password and where the user connects from. A refusal is logged, and
// returns only after a delay of up to a few seconds, or when ctx ends.
func (g *Gate) Login(ctx context.Context, name, password string, from netip.Addr) (*Principal, error) {
	var used topology.Password
	var old bool
	principal, err := g.admit(ctx, name, from, func(user *topology.User) error {
		user = cmp.Or(user, new(topology.User)) // An unknown name takes as long as a wrong password.
		if used, old = user.Password, !user.Password.Matches(password); old {
			if used = user.OldPassword; !used.Matches(password) {
				return ErrCredentials
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if principal.password = used; old {
		g.noteOldLogin(principal, from.Unmap())
	}
	return principal, nil
}

// LoginCertified is Login for a name that a verified certificate vouches for.
func (g *Gate) LoginCertified(ctx context.Context, name string, from netip.Addr) (*Principal, error) {
	return g.admit(ctx, name, from, func(user *topology.User) error {
		if user == nil {
			return ErrNoSuchUser
		}
		return nil
	})
}

func (g *Gate) admit(ctx context.Context, name string, from netip.Addr, verify func(*topology.User) error) (*Principal, error) {
	if g.table.Version() == 0 {
		return nil, ErrStarting
	}
	// The cut bounds memory and logs, and leaves a name that is too long as unknown as it was.
	who := caller{from.Unmap(), name[:min(len(name), topology.MaxNameBytes+1)]}
	err := ErrThrottled
	if wait, ok := g.throttle.turn(who); ok && (wait == 0 || wake.Sleep(ctx, wait, nil)) {
		user := g.table.User(name)
		if err = verify(user); err == nil && name == topology.GuestName && !who.address.IsLoopback() {
			err = ErrNotLoopback
		}
		if err == nil {
			return Of(user), nil
		}
	}
	g.logger.Warn("refused a login", "user", who.name, "client", who.address, "reason", err)
	delay := longestDelay
	// An attempt that was never checked is no failure, or a busy client with the right password would stay throttled.
	if !errors.Is(err, ErrThrottled) {
		delay = g.throttle.fail(who)
	}
	wake.Sleep(ctx, delay, nil)
	return nil, err
}
