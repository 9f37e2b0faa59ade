package oauth

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/trefoil-mq/trefoil/broker/auth"
)

// The name is only compared: issuer answers every request in memory.
const issuerURL = "https://issuer.test"

type issuer struct {
	*testing.T
	*Provider
	key       atomic.Pointer[jose.JSONWebKey]
	downloads atomic.Int32
	hangs     atomic.Bool
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	if i.hangs.Load() {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	var document any = discovery{Issuer: issuerURL, Keys: issuerURL + "/keys"}
	if r.URL.Path == "/keys" {
		i.downloads.Add(1)
		document = map[string][]any{"keys": {map[string]string{"kty": "future"}, i.key.Load().Public()}}
	}
	w := httptest.NewRecorder()
	err := json.NewEncoder(w).Encode(document)
	return w.Result(), err
}

func newKey(id string) *jose.JSONWebKey {
	_, private, _ := ed25519.GenerateKey(nil)
	return &jose.JSONWebKey{Key: private, KeyID: id}
}

func simulate(t *testing.T, story func(*issuer)) {
	synctest.Test(t, func(t *testing.T) {
		p, err := New(Config{
			Issuer: issuerURL, Audience: "mq", NameClaims: []string{"email"}, ScopeClaims: []string{"realm.roles", "https://a.test/groups"},
			Roles: []string{"on call -> mq.tag:monitoring read:*/*"},
		})
		if err != nil {
			t.Fatal(err)
		}
		i := &issuer{T: t, Provider: p}
		i.key.Store(newKey("first"))
		p.keys.client.Transport = i
		story(i)
	})
}

// sign leaves out a claim that is nil.
func (i *issuer) sign(key jose.SigningKey, changes claims) string {
	all := claims{"iss": issuerURL, "aud": []string{"other", "mq"}, "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		i.Fatal(err)
	}
	token, err := jwt.Signed(signer).Claims(map[string]any(all)).Serialize()
	if err != nil {
		i.Fatal(err)
	}
	return token
}

func (i *issuer) token(changes claims) string {
	return i.sign(jose.SigningKey{Algorithm: jose.EdDSA, Key: i.key.Load()}, changes)
}

func (i *issuer) check(token string) error {
	_, err := i.Identify(i.Context(), "", token)
	return err
}

func TestEveryCheckIsMade(t *testing.T) {
	simulate(t, func(i *issuer) {
		good, now := strings.Split(i.token(nil), "."), time.Now().Unix()
		for token, want := range map[string]string{
			i.token(claims{"exp": now}):                                "expired",
			i.token(claims{"exp": nil}):                                "no expiry",
			i.token(claims{"nbf": now + 600}):                          "not valid before",
			i.token(claims{"aud": "other"}):                            "audience",
			i.token(claims{"aud": nil}):                                "audience",
			i.token(claims{"iss": issuerURL + "x"}):                    "issuer",
			i.token(claims{"iss": nil}):                                "issuer",
			i.token(claims{"pad": strings.Repeat("x", MaxTokenBytes)}): "at most",
			base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".": "unsigned",
			good[0] + "." + good[1] + ".": "signature",
			good[0] + "." + strings.Split(i.token(claims{"sub": "root"}), ".")[1] + "." + good[2]:                           "signature",
			i.sign(jose.SigningKey{Algorithm: jose.EdDSA, Key: newKey("first")}, nil):                                       "signature",
			i.sign(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(i.key.Load().Public().Key.(ed25519.PublicKey))}, nil): "algorithm",
		} {
			if err := i.check(token); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), good[1]) {
				i.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestScopesComeFromClaimsAndRoles(t *testing.T) {
	simulate(t, func(i *issuer) {
		identity, err := i.Identify(i.Context(), "", i.token(claims{
			"email": "ann@a.test", "scope": "openid other.tag:administrator tag:administrator mq.write:%2F/{sub}-*/* mq.read:*/{missing}* mq.nonsense",
			"realm": map[string]any{"roles": []string{"on call"}}, "https://a.test/groups": "mq.tag:policymaker",
			"authorization": map[string]any{"permissions": []any{map[string]any{"scopes": []string{"mq.configure:v/q"}}}},
		}))
		const want = "ann@a.test [monitoring policymaker] [write:%2F/ann-*/* configure:v/q read:*/*]"
		if got := fmt.Sprint(identity.Name, " ", identity.Scopes.Tags, identity.Scopes.Grants); err != nil || got != want || time.Until(identity.Expires) != time.Hour {
			i.Errorf("got %s until %v, %v", got, identity.Expires, err)
		}
	})
}

func TestKeysRotateAndStrangersCauseFewDownloads(t *testing.T) {
	simulate(t, func(i *issuer) {
		first := i.token(nil)
		if err := i.check(first); err != nil {
			i.Fatal(err)
		}
		var logins sync.WaitGroup
		for n := range 300 {
			logins.Go(func() { _ = i.check(i.sign(jose.SigningKey{Algorithm: jose.EdDSA, Key: newKey(fmt.Sprint(n))}, nil)) })
			time.Sleep(10 * time.Millisecond)
		}
		i.key.Store(newKey("second"))
		second := i.token(nil)
		if err := i.check(second); err != nil || i.check(first) == nil || i.downloads.Load() > 7 {
			i.Errorf("the new key gives %v and the old one %v, after %d downloads", err, i.check(first), i.downloads.Load())
		}
		logins.Wait()

		i.key.Store(newKey("third"))
		if time.Sleep(keepKeys); i.check(second) == nil {
			i.Error("a withdrawn key still works")
		}
	})
}

func TestWhileTheProviderHangsKnownKeysWorkAndOthersNameTheCause(t *testing.T) {
	simulate(t, func(i *issuer) {
		known := i.token(nil)
		_ = i.check(known)
		i.hangs.Store(true)
		i.key.Store(newKey("second"))
		time.Sleep(keepKeys)
		began := time.Now()
		var logins sync.WaitGroup
		for range 20 {
			logins.Go(func() {
				if _, down := errors.AsType[*auth.Unavailable](i.check(i.token(nil))); !down || i.check(known) != nil {
					i.Errorf("unavailable: %t, and the known key gives %v", down, i.check(known))
				}
			})
		}
		if logins.Wait(); time.Since(began) > requestTimeout {
			i.Errorf("the logins took %v", time.Since(began))
		}
	})
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	for want, config := range map[string]Config{
		"--oauth-audience":   {Issuer: issuerURL},
		"https://":           {Issuer: "http://issuer.test", Audience: "mq"},
		"--oauth-algorithms": {Issuer: issuerURL, Audience: "mq", Algorithms: []string{"HS256"}},
		"--oauth-role":       {Issuer: issuerURL, Audience: "mq", Roles: []string{"ops -> everything"}},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
