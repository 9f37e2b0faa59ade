// Package directory checks passwords against LDAP, always over TLS, and gives users the scopes of their groups.
//
// Each login has a connection of its own, so none can act with another's bind. The only state is the
// memory of recent logins, which guards itself.
package directory

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-ldap/ldap/v3"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/scope"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Config has the flags of `trefoil serve` that begin with --ldap, and errors name them so.
type Config struct {
	URLs []string
	CA   string
	// BindDN does the searches. Without it they are anonymous.
	BindDN, BindPassword string
	UserBase, UserFilter string
	// Without a GroupBase, the groups are the user's memberOf.
	GroupBase, GroupFilter string
	Groups                 []string
}

// Directory is an auth.Provider. It is safe for concurrent use.
type Directory struct {
	config  Config
	servers []*url.URL
	trust   *tls.Config
	groups  []group
	turns   chan struct{} // holds a token for each connection

	salt   []byte
	recent *lru.Cache[[sha256.Size]byte, remembered]
}

type group struct {
	dn     *ldap.DN
	scopes []string
}

type remembered struct {
	identity auth.Identity
	at       time.Time
}

const (
	// serverTimeout bounds one login's talk with one server, after which the next is tried.
	serverTimeout = 3 * time.Second
	// maxConnections bounds those of one node. A further login waits for serverTimeout, and then fails.
	maxConnections = 32
	// A login that worked is good for rememberFor, since every request to the API is one.
	rememberFor   = 15 * time.Second
	maxRemembered = 4096
)

const providerName = "the LDAP directory"

// New checks the configuration, and does not call the directory.
func New(config Config) (d *Directory, err error) {
	d = &Directory{config: config, turns: make(chan struct{}, maxConnections), salt: []byte(rand.Text())}
	d.recent, _ = lru.New[[sha256.Size]byte, remembered](maxRemembered) // Only a size of zero fails.
	if d.trust, err = certs.ForClient(config.CA, "", ""); err != nil {
		return nil, fmt.Errorf("--ldap-ca: %w", err)
	}
	for _, address := range config.URLs {
		u, err := url.Parse(strings.TrimSpace(address))
		if err != nil || u.Hostname() == "" || u.Scheme != "ldaps" && u.Scheme != "ldap" {
			return nil, fmt.Errorf("--ldap-url is %q, expected ldaps://HOST, or ldap://HOST for StartTLS", address)
		}
		d.servers = append(d.servers, u)
	}
	for _, text := range config.Groups {
		role, err := scope.ParseRole(text, "")
		dn, dnErr := ldap.ParseDN(role.Name)
		if err = cmp.Or(err, dnErr); err != nil {
			return nil, fmt.Errorf("--ldap-group %q: %w: write a group's whole DN, an arrow and scopes", text, err)
		}
		d.groups = append(d.groups, group{dn, role.Scopes})
	}
	return d, config.check()
}

func (c *Config) check() error {
	for flag, filter := range map[string]string{"--ldap-user-filter": c.UserFilter, "--ldap-group-filter": c.GroupFilter} {
		if _, err := ldap.CompileFilter(fill(filter, "user", "dn")); err != nil || fill(filter, "", "") == filter {
			return fmt.Errorf("%s is %q, expected a filter in parentheses with {username} or {user_dn}, such as (uid={username})", flag, filter)
		}
	}
	switch {
	case len(c.URLs) == 0 || c.UserBase == "" || len(c.Groups) == 0:
		return errors.New("LDAP needs --ldap-url, --ldap-user-base and at least one --ldap-group")
	case (c.BindDN == "") != (c.BindPassword == ""):
		return errors.New("--ldap-bind-dn and --ldap-bind-password-file go together: set both or neither")
	}
	return nil
}

// fill puts names into a filter, where they stay text.
func fill(filter, name, dn string) string {
	return strings.NewReplacer("{username}", ldap.EscapeFilter(name), "{user_dn}", ldap.EscapeFilter(dn)).Replace(filter)
}

// Identify implements auth.Provider.
func (d *Directory) Identify(ctx context.Context, name, password string) (auth.Identity, error) {
	// A directory takes an empty password for an anonymous bind, and ignores spaces around a name.
	if password == "" || name == "" || len(name) > topology.MaxNameBytes || name != strings.Join(strings.Fields(name), " ") ||
		!utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return auth.Identity{}, auth.ErrCredentials
	}
	digest := hmac.New(sha256.New, d.salt)
	digest.Write([]byte(name + "\x00" + password))
	key := [sha256.Size]byte(digest.Sum(nil))
	if known, ok := d.recent.Get(key); ok && time.Since(known.at) < rememberFor {
		return known.identity, nil
	}
	groups, err := d.ask(ctx, name, password)
	if err != nil {
		return auth.Identity{}, err
	}
	identity := auth.Identity{Name: name, Scopes: d.scopesOf(name, groups)}
	if identity.Scopes.Empty() {
		return auth.Identity{}, errors.New("the password is right, but the user is in no group that --ldap-group names")
	}
	d.recent.Add(key, remembered{identity, time.Now()})
	return identity, nil
}

func (d *Directory) scopesOf(name string, groups []string) (set scope.Set) {
	var parsed []*ldap.DN
	for _, text := range groups {
		if dn, err := ldap.ParseDN(text); err == nil {
			parsed = append(parsed, dn)
		}
	}
	for _, g := range d.groups {
		if !slices.ContainsFunc(parsed, g.dn.EqualFold) {
			continue
		}
		for _, text := range g.scopes {
			if text, known := scope.Expand(text, func(variable string) (string, bool) { return name, variable == "username" }); known {
				_ = set.Add(text) // New has checked it.
			}
		}
	}
	return set
}

// ask tries the servers in order, and returns the user's groups.
func (d *Directory) ask(ctx context.Context, name, password string) (groups []string, err error) {
	select {
	case d.turns <- struct{}{}:
		defer func() { <-d.turns }()
	case <-time.After(serverTimeout):
		return nil, &auth.Unavailable{Provider: providerName, Cause: fmt.Errorf("%d logins wait for it already", maxConnections)}
	}
	var failures []error
	for _, server := range d.servers {
		if groups, err = d.askServer(ctx, server, name, password); err == nil || errors.Is(err, auth.ErrCredentials) {
			return groups, err
		}
		failures = append(failures, fmt.Errorf("%s: %w", server.Host, err))
	}
	return nil, &auth.Unavailable{Provider: providerName, Cause: errors.Join(failures...)}
}
