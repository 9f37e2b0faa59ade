package oauth

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// keys is what the provider publishes. Downloads take turns, and one serves all who waited for it.
type keys struct {
	config      Config
	client      *http.Client
	fixed       []jose.JSONWebKey // from files, in place of downloads
	downloading wake.Turn

	mu     sync.Mutex
	latest download
}

type download struct {
	began   time.Time
	err     error
	keys    []jose.JSONWebKey // of the last one that worked
	goodAt  time.Time
	details discovery
}

// discovery is a part of OpenID Connect's document.
type discovery struct {
	Issuer        string `json:"issuer"`
	Keys          string `json:"jwks_uri"`
	Authorization string `json:"authorization_endpoint"`
	Token         string `json:"token_endpoint"`
}

const (
	// Keys are downloaded again after keepKeys, so that one which was withdrawn stops working. If that fails they stay.
	keepKeys = 5 * time.Minute
	// retryAfter is how long logins then go by the old keys without waiting for the provider.
	retryAfter = 30 * time.Second
	// downloadPause spaces out the downloads that unknown keys cause. A login waits it out.
	downloadPause  = time.Second
	requestTimeout = 3 * time.Second
	// maxDocumentBytes bounds an answer of the provider.
	maxDocumentBytes = 1 << 20
)

const providerName = "the OAuth 2 provider"

func newKeys(config Config) (*keys, error) {
	trust, err := certs.ForClient(config.CA, "", "")
	if err != nil {
		return nil, fmt.Errorf("--oauth-ca: %w", err)
	}
	k := &keys{config: config, client: &http.Client{
		Timeout: requestTimeout, Transport: &http.Transport{TLSClientConfig: trust, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error {
			return errors.New("it redirects: name the address that it leads to")
		},
	}}
	for _, named := range config.KeyFiles {
		key, err := readKey(named)
		if err != nil {
			return nil, fmt.Errorf("--oauth-key %q: %w", named, err)
		}
		k.fixed = append(k.fixed, key)
	}
	if config.KeysURL != "" {
		if err := checkURL(config.KeysURL); err != nil {
			return nil, fmt.Errorf("--oauth-keys-url: %w", err)
		}
	}
	if err := checkURL(config.Issuer); err != nil && k.discovers() {
		return nil, fmt.Errorf("--oauth-issuer: %w", err)
	}
	return k, nil
}

func (k *keys) discovers() bool {
	return k.config.ClientID != "" || k.config.KeysURL == "" && k.fixed == nil
}

func checkURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || !secret.IsLoopback(u.Hostname())) {
		return fmt.Errorf("%q is not an https:// address, and only loopback may go without TLS", address)
	}
	return nil
}

func readKey(named string) (key jose.JSONWebKey, err error) {
	id, path, ok := strings.Cut(named, "=")
	if !ok {
		return key, errors.New("write it as KID=FILE")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return key, err
	}
	key.KeyID = id
	switch block, _ := pem.Decode([]byte(strings.TrimPrefix(string(text), "\uFEFF"))); {
	case block != nil && block.Type == "PUBLIC KEY":
		key.Key, err = x509.ParsePKIXPublicKey(block.Bytes)
	case block != nil && block.Type == "RSA PUBLIC KEY":
		key.Key, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case block != nil && block.Type == "CERTIFICATE":
		var certificate *x509.Certificate
		if certificate, err = x509.ParseCertificate(block.Bytes); err == nil {
			key.Key = certificate.PublicKey
		}
	default:
		err = errors.New("the file holds no PEM public key or certificate")
	}
	return key, err
}

func named(all []jose.JSONWebKey, id string) []jose.JSONWebKey {
	return slices.DeleteFunc(slices.Clone(all), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != id })
}

// find returns the keys with an id or, for a token that names none, all.
func (k *keys) find(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	if k.fixed != nil {
		return named(k.fixed, id), nil
	}
	d := k.current(ctx, func(d *download) bool { return len(named(d.keys, id)) > 0 })
	found := named(d.keys, id)
	if len(found) == 0 && d.err != nil {
		return nil, &auth.Unavailable{Provider: providerName, Cause: d.err}
	}
	return found, nil
}

func (k *keys) known() download {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.latest
}

// current downloads if what is known does not suffice, or is old.
func (k *keys) current(ctx context.Context, suffices func(*download) bool) download {
	asked, d := time.Now(), k.known()
	if suffices(&d) && (asked.Sub(d.goodAt) < keepKeys || d.err != nil && asked.Sub(d.began) < retryAfter) {
		return d
	}
	if !k.downloading.Take(ctx) {
		d.err = ctx.Err()
		return d
	}
	defer k.downloading.Release()
	// One that failed while we waited is our answer too, or a queue of logins would each wait for a provider that hangs.
	earlier := d.began
	if d = k.known(); d.began.After(asked) || d.began != earlier && (d.err != nil || suffices(&d)) {
		return d
	}
	time.Sleep(time.Until(d.began.Add(downloadPause)))
	d.began = time.Now()
	if d.err = k.download(context.WithoutCancel(ctx), &d); d.err == nil {
		d.goodAt = d.began
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.latest = d
	return d
}

func (k *keys) download(ctx context.Context, into *download) error {
	if k.discovers() {
		var details discovery
		if err := k.get(ctx, strings.TrimSuffix(k.config.Issuer, "/")+"/.well-known/openid-configuration", &details); err != nil {
			return err
		}
		if details.Issuer != k.config.Issuer {
			return fmt.Errorf("it calls itself %q, but --oauth-issuer is %q", details.Issuer, k.config.Issuer)
		}
		into.details = details
	}
	if k.fixed != nil {
		return nil
	}
	var set struct{ Keys []json.RawMessage }
	if err := k.get(ctx, cmp.Or(k.config.KeysURL, into.details.Keys), &set); err != nil {
		return err
	}
	into.keys = nil
	for _, encoded := range set.Keys {
		var key jose.JSONWebKey // One of a type that we do not know spoils no other.
		if key.UnmarshalJSON(encoded) == nil && key.IsPublic() && cmp.Or(key.Use, "sig") == "sig" {
			into.keys = append(into.keys, key)
		}
	}
	return nil
}

func (k *keys) get(ctx context.Context, address string, document any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err = cmp.Or(checkURL(address), err); err != nil {
		return err
	}
	response, err := k.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", address, response.Status)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDocumentBytes)).Decode(document); err != nil {
		return fmt.Errorf("%s did not answer with JSON of at most %d bytes: %w", address, maxDocumentBytes, err)
	}
	return nil
}
