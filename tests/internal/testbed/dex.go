package testbed

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// Dex is a real OpenID Connect provider on loopback. It has the public clients trefoil and other, and
// one user, ann@example.test, who is in the group authors.
type Dex struct {
	Issuer  string
	t       *testing.T
	address string
	process *Process
}

const dexPassword = "anns-password"

// NewDex skips the test unless PATH has dex.
func NewDex(t *testing.T) *Dex {
	if _, err := exec.LookPath("dex"); err != nil {
		t.Skip("this test needs dex, the OpenID Connect provider, in PATH")
	}
	ports, err := ReservePorts()
	d := &Dex{t: t}
	d.check(err)
	d.address = loopback(ports.Base)
	d.Issuer = "http://" + d.address + "/dex"
	t.Cleanup(func() { d.Stop(); ports.Release() })
	return d
}

func (d *Dex) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// Flags make a node trust it, and give that group every right.
func (d *Dex) Flags() []string {
	return []string{
		"--oauth-issuer", d.Issuer, "--oauth-audience", "trefoil", "--oauth-name-claims", "email", "--oauth-scope-claims", "groups",
		"--oauth-role", "authors -> tag:monitoring configure:*/* write:*/*/* read:*/*/*",
		"--oauth-client-id", "trefoil", "--oauth-console-scopes", "openid email groups offline_access",
	}
}

// Start gives it a new signing key each time. A browser that it may redirect signs on, without a password, as
// kilgore@kilgore.trout: with its storage in memory, Dex hangs when it refreshes the token of any other.
func (d *Dex) Start(tokenLife time.Duration, redirect string) {
	hash, err := bcrypt.GenerateFromPassword([]byte(dexPassword), bcrypt.DefaultCost)
	d.check(err)
	users := fmt.Sprintf(`enablePasswordDB: true
staticPasswords: [{email: ann@example.test, username: ann, userID: "1", hash: %q, groups: [authors]}]`, hash)
	if redirect != "" {
		users = "connectors: [{type: mockCallback, id: local, name: Test}]"
	}
	config := filepath.Join(d.t.TempDir(), "dex.yaml")
	d.check(os.WriteFile(config, fmt.Appendf(nil, `
issuer: %s
storage: {type: memory}
web: {http: %q}
expiry: {idTokens: %s}
oauth2: {passwordConnector: local, skipApprovalScreen: true}
staticClients: [{id: trefoil, name: Trefoil, public: true, redirectURIs: [%q]}, {id: other, name: Other, public: true}]
%s
`, d.Issuer, d.address, tokenLife, cmp.Or(redirect, "http://127.0.0.1/"), users), 0o600))
	d.process, err = Launch(exec.Command("dex", "serve", config))
	d.check(err)
	d.check(AwaitListener(d.process, d.address))
}

// Stop ends it, if it runs.
func (d *Dex) Stop() {
	if d.process != nil {
		d.process.Kill()
		d.process = nil
	}
}

// Token logs its user in to a client.
func (d *Dex) Token(client string) string {
	d.t.Helper()
	response, err := http.PostForm(d.Issuer+"/token", url.Values{
		"grant_type": {"password"}, "client_id": {client}, "scope": {"openid email groups"}, "username": {"ann@example.test"}, "password": {dexPassword},
	})
	d.check(err)
	defer response.Body.Close()
	var answer map[string]json.RawMessage
	var token string
	d.check(json.NewDecoder(response.Body).Decode(&answer))
	if json.Unmarshal(answer["access_token"], &token) != nil {
		d.t.Fatalf("dex answered %s", answer)
	}
	return token
}

// AwaitListener waits until a server that has just been launched takes connections.
func AwaitListener(server *Process, address string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			return conn.Close()
		}
		if !server.Running() || time.Now().After(deadline) {
			return fmt.Errorf("the server did not start: %w", err)
		}
	}
}
