package auth

import (
	"context"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/scope"
)

// Providers vouch for those who are not users of the table. Each may be nil.
type Providers struct{ Tokens, Directory Provider }

// A Provider checks a login. One for tokens ignores the name.
type Provider interface {
	Identify(ctx context.Context, name, secret string) (Identity, error)
}

// Identity is whom a provider has vouched for.
type Identity struct {
	Name    string
	Scopes  scope.Set
	Expires time.Time // zero is never
}

// Unavailable means that a provider could not be asked. It says nothing about the credentials, and the client is told.
type Unavailable struct {
	Provider string
	Cause    error
}

func (u *Unavailable) Error() string { return u.Told() + ": " + u.Cause.Error() }

// Told leaves out the provider's addresses.
func (u *Unavailable) Told() string {
	return u.Provider + " is unavailable, so the login cannot be checked"
}

func (u *Unavailable) Unwrap() error { return u.Cause }

// isToken reports whether a secret has the shape of a JSON Web Token, whose header begins with {".
func isToken(secret string) bool {
	return strings.HasPrefix(secret, "ey") && strings.Count(secret, ".") == 2
}
