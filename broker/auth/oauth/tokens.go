package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/scope"
)

// Config has the flags of `trefoil serve` that begin with --oauth, and errors name them so.
type Config struct {
	Issuer, Audience string
	// KeysURL takes the place of the one that the issuer publishes, and KeyFiles, as KID=FILE, that of both.
	KeysURL    string
	KeyFiles   []string
	CA         string
	Algorithms []string
	// ScopePrefix is the audience and a dot, if it is nil.
	ScopePrefix             *string
	ScopeClaims, NameClaims []string
	Roles                   []string
	// ClientID switches single sign-on for the console on.
	ClientID, ClientSecret string
	ConsoleScopes          []string
}

// Provider is an auth.Provider for tokens. It is safe for concurrent use.
type Provider struct {
	config     Config
	prefix     string
	algorithms []jose.SignatureAlgorithm
	roles      map[string][]string
	keys       *keys
	exchanges  chan struct{} // holds a token for each sign-on that waits for the provider
}

// algorithms has none with a shared secret, for which a public key could be made to pass.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

const (
	// MaxTokenBytes is far above what providers issue. A longer token is refused unread.
	MaxTokenBytes = 32 << 10
	// earliness is how far the provider's clock may be ahead of ours. Expiry has no such margin.
	earliness = 30 * time.Second
)

// New checks the configuration, and does not call the provider.
func New(config Config) (p *Provider, err error) {
	if config.Issuer == "" || config.Audience == "" {
		return nil, errors.New("OAuth 2 needs --oauth-issuer and --oauth-audience, since every token is checked against both")
	}
	p = &Provider{config: config, prefix: *cmp.Or(config.ScopePrefix, new(config.Audience+".")), roles: map[string][]string{}, exchanges: make(chan struct{}, maxExchanges)}
	for _, name := range config.Algorithms {
		if !slices.Contains(algorithms, jose.SignatureAlgorithm(name)) {
			return nil, fmt.Errorf("--oauth-algorithms has %q: choose among %v", name, algorithms)
		}
		p.algorithms = append(p.algorithms, jose.SignatureAlgorithm(name))
	}
	if p.algorithms == nil {
		p.algorithms = algorithms
	}
	for _, text := range config.Roles {
		role, err := scope.ParseRole(text, p.prefix)
		if err != nil {
			return nil, fmt.Errorf("--oauth-role: %w", err)
		}
		p.roles[role.Name] = append(p.roles[role.Name], role.Scopes...)
	}
	p.keys, err = newKeys(config)
	return p, err
}

// claims is a token's JSON.
type claims map[string]any

// Identify implements auth.Provider. No error holds the token.
func (p *Provider) Identify(ctx context.Context, _, token string) (auth.Identity, error) {
	registered, all, err := p.verify(ctx, token)
	if err == nil {
		err = p.validate(&registered)
	}
	if err != nil {
		return auth.Identity{}, err
	}
	identity := auth.Identity{Expires: registered.Expiry.Time()}
	for _, name := range slices.Concat(p.config.NameClaims, []string{"sub", "client_id"}) {
		text, _ := all.text(name)
		identity.Name = cmp.Or(identity.Name, text)
	}
	identity.Scopes, err = p.scopesOf(all)
	return identity, err
}

func (p *Provider) verify(ctx context.Context, token string) (registered jwt.Claims, all claims, err error) {
	if len(token) > MaxTokenBytes {
		return registered, nil, fmt.Errorf("the token has %d bytes, expected at most %d", len(token), MaxTokenBytes)
	}
	parsed, err := jwt.ParseSigned(token, p.algorithms)
	if err != nil {
		return registered, nil, fmt.Errorf("the token is malformed, unsigned, or signed with an algorithm other than %v", p.algorithms)
	}
	header := parsed.Headers[0]
	candidates, err := p.keys.find(ctx, header.KeyID)
	if err != nil {
		return registered, nil, err
	}
	for _, key := range candidates {
		if cmp.Or(key.Algorithm, header.Algorithm) == header.Algorithm && parsed.Claims(key.Key, &registered, &all) == nil {
			return registered, all, nil
		}
	}
	return registered, nil, errors.New("the token's signature is not that of a key of the provider, or its claims are malformed")
}

func (p *Provider) validate(c *jwt.Claims) error {
	switch now := time.Now(); {
	case c.Issuer != p.config.Issuer:
		return fmt.Errorf("the token's issuer is %q, expected %q", c.Issuer, p.config.Issuer)
	case !c.Audience.Contains(p.config.Audience):
		return fmt.Errorf("the token's audience is %q, expected %q", c.Audience, p.config.Audience)
	case c.Expiry == nil:
		return errors.New("the token has no expiry")
	case !now.Before(c.Expiry.Time()):
		return fmt.Errorf("the token expired at %s", c.Expiry.Time().UTC().Format(time.RFC3339))
	case c.NotBefore != nil && now.Add(earliness).Before(c.NotBefore.Time()):
		return fmt.Errorf("the token is not valid before %s", c.NotBefore.Time().UTC().Format(time.RFC3339))
	}
	return nil
}

// scopesOf skips the scopes that are meant for others, or are malformed.
func (p *Provider) scopesOf(all claims) (set scope.Set, err error) {
	var ours []string
	for _, path := range slices.Concat([]string{"scope", "authorization.permissions.scopes"}, p.config.ScopeClaims) {
		for _, word := range words(map[string]any(all), path) {
			if ours = append(ours, p.roles[word]...); strings.HasPrefix(word, p.prefix) {
				ours = append(ours, word[len(p.prefix):])
			}
		}
	}
	if len(ours) > scope.Max {
		return set, fmt.Errorf("the token has %d scopes, expected at most %d", len(ours), scope.Max)
	}
	for _, text := range ours {
		if text, known := scope.Expand(text, all.text); known {
			_ = set.Add(text)
		}
	}
	return set, nil
}

func (c claims) text(name string) (string, bool) {
	text, ok := c[name].(string)
	return text, ok
}

// words follows a dotted path through objects and lists. A string is split at its spaces, but not within
// a list, where it may be the name of a group.
func words(value any, path string) (found []string) {
	switch value := value.(type) {
	case string:
		if path == "" {
			return strings.Fields(value)
		}
	case []any:
		for _, element := range value {
			if text, ok := element.(string); ok && path == "" {
				found = append(found, text)
			} else {
				found = append(found, words(element, path)...)
			}
		}
	case map[string]any:
		if whole, named := value[path]; named { // The name of a claim can be a URL.
			return words(whole, "")
		}
		if name, rest, dotted := strings.Cut(path, "."); dotted {
			return words(value[name], rest)
		}
	}
	return found
}
