package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// waitingInterval is how often we say that a request is still under way.
	waitingInterval = 3 * time.Second
	// dialTimeout leaves time for the next address, if a host is gone.
	dialTimeout = 10 * time.Second
	// maxRefusalBytes bounds what is read of an error's body.
	maxRefusalBytes = 64 << 10
	// idleConnections is above the requests that any command has under way at once.
	idleConnections = 16
)

// remote is the flags of every command that calls a node's HTTP API.
type remote struct {
	endpoint
	User         string `group:"Connection" env:"TREFOIL_USER" placeholder:"NAME" help:"User to log in as (guest)."`
	Password     string `group:"Connection" env:"TREFOIL_PASSWORD" placeholder:"TEXT" help:"That user's password. Other users of the machine can see a flag, so prefer the variable or the file."`
	PasswordFile string `group:"Connection" env:"TREFOIL_PASSWORD_FILE" placeholder:"FILE" help:"File that holds that password."`
}

// AfterApply settles the login. Beside a node, that of its first administrator stands in for guest's.
func (r *remote) AfterApply() (err error) {
	if r.Password == "" && r.PasswordFile != "" {
		if r.Password, err = readPasswordFile("--password-file", r.PasswordFile); err != nil {
			return err
		}
	}
	if r.User == "" && r.Password == "" && r.isLocal() {
		if r.User, r.Password, err = firstLogin(os.Getenv(defaultUserVariable), "", os.Getenv(defaultPassVariable+"_FILE")); err != nil {
			r.User, r.Password = "", "" // They are the node's settings, which this user may be unable to read.
		}
	}
	r.User, r.Password = cmp.Or(r.User, topology.GuestName), cmp.Or(r.Password, topology.GuestName)
	return nil
}

func (r *remote) login() *url.Userinfo { return url.UserPassword(r.User, r.Password) }

// endpoint is the way to a node's HTTP address.
type endpoint struct {
	Node    string        `group:"Connection" env:"TREFOIL_NODE" default:"127.0.0.1:15672" placeholder:"ADDR" help:"HTTP address or URL of any node, or of several with commas between (${default})."`
	CACert  string        `group:"Connection" name:"ca-cert" env:"TREFOIL_CA_CERT" placeholder:"FILE" help:"PEM certificates to trust for an https:// node, in place of the system's."`
	Timeout time.Duration `group:"Connection" env:"TREFOIL_TIMEOUT" default:"${timeout=1m}" placeholder:"TIME" help:"How long to wait for each answer (${default})."`

	flag   string // that gave Node, if it is not --node
	client *http.Client
	turn   *atomic.Uint32 // picks one of several addresses
}

// A refusal is an answer whose status is not a success.
type refusal struct {
	status int
	reason string
	answer string // the reason in the API's own words
}

func (r *refusal) Error() string { return r.reason }

// Status implements migrate.StatusError.
func (r *refusal) Status() int { return r.status }

// Reason implements ctl.Refusal.
func (r *refusal) Reason() string { return r.answer }

var errNoAddress = errors.New("--node is not an HTTP address: write it like 127.0.0.1:15672 or https://host:15672")

func isNotFound(err error) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.status == http.StatusNotFound
}

// apiPath joins names into a path below /api, so that each stays one segment whatever it holds.
func apiPath(names ...string) string {
	path := "/api"
	for _, name := range names {
		path += "/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
	}
	return path
}

// call sends a body, which may be nil, and returns the answer's.
func (r *remote) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	return r.send(ctx, method, path, body, r.login())
}

func (e *endpoint) send(ctx context.Context, method, path string, body []byte, login *url.Userinfo) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	response, err := e.open(ctx, method, path, body, login)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// open returns a successful answer, from the first address that takes the connection.
func (e *endpoint) open(ctx context.Context, method, path string, body []byte, login *url.Userinfo) (response *http.Response, err error) {
	if err := e.makeClient(); err != nil {
		return nil, err
	}
	addresses := e.addresses()
	for range addresses {
		turn := e.turn.Load()
		response, err = e.openAt(ctx, addresses[int(turn)%len(addresses)], method, path, body, login)
		if failed, ok := errors.AsType[*net.OpError](err); !ok || failed.Op != "dial" {
			break
		}
		e.turn.CompareAndSwap(turn, turn+1)
	}
	return response, err
}

// addresses splits --node at its commas, but not at one in a URL's password.
func (e *endpoint) addresses() (all []string) {
	for _, piece := range strings.Split(e.Node, ",") {
		if last := len(all) - 1; last >= 0 && strings.Contains(piece, "@") && !strings.Contains(piece, "://") && !strings.Contains(all[last], "@") {
			all[last] += "," + piece
		} else {
			all = append(all, piece)
		}
	}
	return all
}

func (e *endpoint) isLocal() bool {
	return !slices.ContainsFunc(e.addresses(), func(address string) bool {
		u, err := url.Parse(baseURL(address))
		return err != nil || !secret.IsLoopback(u.Hostname())
	})
}

func baseURL(address string) string {
	base := strings.TrimRight(strings.TrimSpace(address), "/")
	if !strings.Contains(base, "://") {
		return "http://" + base
	}
	return base
}

func (e *endpoint) openAt(ctx context.Context, address, method, path string, body []byte, login *url.Userinfo) (*http.Response, error) {
	request, err := newRequest(ctx, method, baseURL(address)+path, body)
	if err != nil {
		return nil, err
	}
	if login = cmp.Or(request.URL.User, login); login != nil {
		password, _ := login.Password()
		request.SetBasicAuth(login.Username(), password)
	}
	host := request.URL.Host
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	go showWaiting(waiting, host)
	response, err := e.client.Do(request)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
		return nil, fmt.Errorf("no answer from %s within %s, though it may yet act: see `trefoil status`, or raise --timeout", host, e.Timeout)
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("cannot reach %s: %w: start the node, or give its HTTP address with %s", host, errors.Unwrap(err), e.addressFlag())
	case response.StatusCode >= http.StatusMultipleChoices:
		defer response.Body.Close()
		return nil, e.explain(response)
	}
	for _, warning := range response.Header.Values("X-Trefoil-Warning") {
		fmt.Fprintln(os.Stderr, "Warning:", printable(warning))
	}
	return response, nil
}

func showWaiting(ctx context.Context, host string) {
	for waited := waitingInterval; ; waited += waitingInterval {
		select {
		case <-time.After(waitingInterval):
			fmt.Fprintf(os.Stderr, "waiting for %s: %s so far\n", host, waited)
		case <-ctx.Done():
			return
		}
	}
}

func newRequest(ctx context.Context, method, target string, body []byte) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		return nil, errNoAddress
	}
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}

func (e *endpoint) makeClient() error {
	if e.client != nil {
		return nil
	}
	e.turn = new(atomic.Uint32)
	transport := &http.Transport{MaxIdleConnsPerHost: idleConnections, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext}
	if e.CACert != "" {
		pem, err := os.ReadFile(e.CACert)
		if err != nil {
			return fmt.Errorf("--ca-cert: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("--ca-cert: %q holds no PEM certificate", e.CACert)
		}
	}
	// A redirect would send a change, and the password, to a path that nobody asked for.
	e.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return nil
}

func (e *endpoint) addressFlag() string { return cmp.Or(e.flag, "--node") }

func (e *endpoint) explain(response *http.Response) *refusal {
	var answer struct{ Reason string }
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes)) // Without it the status has to do.
	if json.Unmarshal(body, &answer) != nil && response.StatusCode == http.StatusServiceUnavailable {
		answer.Reason = strings.TrimSpace(string(body)) // /ready answers in plain text.
	}
	reason := cmp.Or(answer.Reason, response.Request.URL.Host+" answered "+response.Status+": check that "+e.addressFlag()+" is a node's HTTP address")
	if response.StatusCode == http.StatusUnauthorized {
		user, _, _ := response.Request.BasicAuth()
		login := "--user, TREFOIL_PASSWORD"
		if e.flag != "" {
			login = "the login in " + e.flag
		}
		reason = fmt.Sprintf("user %q was refused (%s): check %s and that user's tags and permissions", user, reason, login)
	}
	return &refusal{status: response.StatusCode, reason: printable(reason), answer: answer.Reason}
}

// decode reads an answer of the API.
func decode[T any](body []byte) (value T, err error) {
	err = decodeInto(body, &value)
	return value, err
}

func decodeInto[T any](body []byte, value *T) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(value); err != nil {
		return fmt.Errorf("the answer is not the management API's (%w): check --node", err)
	}
	return nil
}
