package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/oauth2"

	"github.com/trefoil-mq/trefoil/broker/auth"
)

// The console signs on by the authorization code flow with PKCE. Its page may call only its own node, so
// the node trades the code. The browser keeps all state, and any node can take the next step.

// maxExchanges bounds the calls to the provider that browsers have under way. A further one is refused.
const maxExchanges = 16

// Departure sends a browser to the provider. It must keep State and Verifier for its return.
type Departure struct {
	URL      string `json:"url"`
	State    string `json:"state"`
	Verifier string `json:"verifier"`
}

// Return is a browser that has come back with a code, or one whose token has run out.
type Return struct{ Code, Verifier, RedirectURI, RefreshToken string }

// Tokens is what a browser then logs in with.
type Tokens struct {
	Access  string `json:"access_token"`
	Refresh string `json:"refresh_token,omitempty"`
	// ExpiresIn is in seconds, or zero if the provider does not say.
	ExpiresIn int64 `json:"expires_in,omitempty"`
}

// SignsOn reports whether the console offers single sign-on. The provider may be nil.
func (p *Provider) SignsOn() bool { return p != nil && p.config.ClientID != "" }

func (p *Provider) client(ctx context.Context, redirect string) (*oauth2.Config, error) {
	d := p.keys.current(ctx, func(d *download) bool { return d.details.Token != "" })
	if err := cmp.Or(checkURL(d.details.Authorization), checkURL(d.details.Token)); err != nil {
		return nil, &auth.Unavailable{Provider: providerName, Cause: cmp.Or(d.err, err)}
	}
	endpoint := oauth2.Endpoint{AuthURL: d.details.Authorization, TokenURL: d.details.Token, AuthStyle: oauth2.AuthStyleInParams}
	if p.config.ClientSecret != "" {
		endpoint.AuthStyle = oauth2.AuthStyleInHeader
	}
	return &oauth2.Config{ClientID: p.config.ClientID, ClientSecret: p.config.ClientSecret, Endpoint: endpoint, RedirectURL: redirect, Scopes: p.config.ConsoleScopes}, nil
}

// Depart begins a sign-on. The provider checks that it knows the address to return to.
func (p *Provider) Depart(ctx context.Context, redirect string) (Departure, error) {
	client, err := p.client(ctx, redirect)
	if err != nil {
		return Departure{}, err
	}
	d := Departure{State: rand.Text(), Verifier: oauth2.GenerateVerifier()}
	d.URL = client.AuthCodeURL(d.State, oauth2.S256ChallengeOption(d.Verifier), oauth2.SetAuthURLParam("audience", p.config.Audience))
	return d, nil
}

// Redeem trades a code or a refresh token.
func (p *Provider) Redeem(ctx context.Context, r Return) (Tokens, error) {
	select {
	case p.exchanges <- struct{}{}:
		defer func() { <-p.exchanges }()
	default:
		return Tokens{}, &auth.Unavailable{Provider: providerName, Cause: fmt.Errorf("%d sign-ons wait for it already", maxExchanges)}
	}
	client, err := p.client(ctx, r.RedirectURI)
	if err != nil {
		return Tokens{}, err
	}
	var token *oauth2.Token
	if ctx = context.WithValue(ctx, oauth2.HTTPClient, p.keys.client); r.RefreshToken != "" {
		token, err = client.TokenSource(ctx, &oauth2.Token{RefreshToken: r.RefreshToken}).Token()
	} else {
		token, err = client.Exchange(ctx, r.Code, oauth2.VerifierOption(r.Verifier))
	}
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.Response.StatusCode < http.StatusInternalServerError {
		return Tokens{}, fmt.Errorf("the provider refused the sign-on: %s", cmp.Or(refusal.ErrorDescription, refusal.ErrorCode, refusal.Response.Status))
	}
	if err != nil {
		return Tokens{}, &auth.Unavailable{Provider: providerName, Cause: err}
	}
	return Tokens{token.AccessToken, token.RefreshToken, token.ExpiresIn}, nil
}
