package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/links/client"
)

// Broker is one side of a migration. It is safe for concurrent use.
type Broker struct {
	// Call sends a request to the management API. The names are the segments of its path below /api.
	Call func(ctx context.Context, method string, names []string, query string, body []byte) ([]byte, error)
	// URL is that of the API, and User an administrator.
	URL            *url.URL
	User, Password string
	// AMQP is HOST:PORT or a URI. If it is empty, the API is asked. AMQPFlag is how the user would give it.
	AMQP, AMQPFlag string
	// Authorities is a file of certificates to trust in place of the system's.
	Authorities string

	uri link.URI // with the login in force

	mu         sync.Mutex
	inspectors map[string]*client.Conn // by vhost
}

// StatusError is an answer of an API that is not a success.
type StatusError interface {
	error
	Status() int
}

// name begins all that a migration leaves on a broker while it runs: its user, connections, consumers and exchanges.
const name = "trefoil-migrate"

func statusOf(err error) int {
	if answer, ok := errors.AsType[StatusError](err); ok {
		return answer.Status()
	}
	return 0
}

// temporary reports whether an error may pass by itself, as when a node restarts.
func temporary(err error) bool {
	if status := statusOf(err); status != 0 {
		return status >= http.StatusInternalServerError
	}
	kind := errs.KindOf(err)
	return kind == 0 || kind == errs.Disconnected || kind == errs.Failed
}

// refusesVHost reports whether a login may not enter a vhost at all.
func refusesVHost(err error) bool {
	return errs.KindOf(err) == errs.NotAllowed || errs.KindOf(err) == errs.Forbidden
}

func get[T any](ctx context.Context, b *Broker, query string, names ...string) (value T, err error) {
	body, err := b.Call(ctx, http.MethodGet, names, query, nil)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(body, &value); err != nil {
		return value, fmt.Errorf("the answer of %s is not that of a management API: %w", b.URL.Host, err)
	}
	return value, nil
}

func (b *Broker) put(ctx context.Context, fields map[string]string, names ...string) error {
	body, _ := json.Marshal(fields) // Strings always encode.
	_, err := b.Call(ctx, http.MethodPut, names, "", body)
	return err
}

// clusterID is empty for a broker that does not say.
func (b *Broker) clusterID(ctx context.Context) (string, error) {
	id, err := get[struct{ Value string }](ctx, b, "", "global-parameters", "internal_cluster_id")
	if statusOf(err) == http.StatusNotFound {
		return "", nil
	}
	return id.Value, err
}

// locate finds the AMQP address. By default it is on the API's host, and has TLS if the API has.
func (b *Broker) locate(ctx context.Context) (err error) {
	address := strings.TrimSpace(b.AMQP)
	if address == "" {
		if address, err = b.listener(ctx); err != nil {
			return err
		}
	}
	if !strings.Contains(address, "://") {
		address = "amqp://" + address
	}
	if b.uri, err = link.ParseURI(address); err != nil || b.uri.Local() {
		return fmt.Errorf("%s is no AMQP address: write it like host:5672 or amqps://host:5671", b.AMQPFlag)
	}
	if b.uri.User, b.uri.Password = b.User, b.Password; b.uri.TLS != nil {
		b.uri.TLS.Authorities = cmp.Or(b.uri.TLS.Authorities, b.Authorities)
	}
	return nil
}

// ports are those of the node that answers, by protocol.
func (b *Broker) ports(ctx context.Context) (map[string]int, error) {
	overview, err := get[struct {
		Node      string
		Listeners []struct {
			Node, Protocol string
			Port           int
		}
	}](ctx, b, "", "overview")
	ports := map[string]int{}
	for _, l := range overview.Listeners {
		if l.Node == overview.Node {
			ports[l.Protocol] = l.Port
		}
	}
	return ports, err
}

func (b *Broker) listener(ctx context.Context) (string, error) {
	ports, err := b.ports(ctx)
	if secure := ports["amqp/ssl"]; secure != 0 && (b.URL.Scheme == "https" || ports["amqp"] == 0) {
		return "amqps://" + net.JoinHostPort(b.URL.Hostname(), strconv.Itoa(secure)), err
	}
	const defaultPort = 5672
	return net.JoinHostPort(b.URL.Hostname(), strconv.Itoa(cmp.Or(ports["amqp"], defaultPort))), err
}

func (b *Broker) dial(ctx context.Context, vhost string) (*client.Conn, error) {
	uri := b.uri
	uri.VHost = vhost
	conn, err := client.Dial(ctx, uri, name, nil)
	if err != nil && errs.KindOf(err) == 0 {
		return nil, fmt.Errorf("cannot reach AMQP at %s (%s gives another address): %w", uri.Address, b.AMQPFlag, err)
	}
	return conn, err
}

// inVHost does something on a connection that stays open for the next call.
func (b *Broker) inVHost(ctx context.Context, vhost string, do func(*client.Conn) error) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	conn := b.inspectors[vhost]
	if conn == nil {
		if conn, err = b.dial(ctx, vhost); err != nil {
			return err
		}
		if b.inspectors == nil {
			b.inspectors = map[string]*client.Conn{}
		}
		b.inspectors[vhost] = conn
	}
	if err = do(conn); err != nil && temporary(err) {
		conn.Close(ctx)
		delete(b.inspectors, vhost)
	}
	return err
}

// inspect is exact, while RabbitMQ's API is some seconds behind.
func (b *Broker) inspect(ctx context.Context, q QueueName) (status broker.QueueStatus, err error) {
	err = b.inVHost(ctx, string(q.VHost), func(conn *client.Conn) (err error) {
		status, err = conn.InspectQueue(ctx, string(q.Name))
		return err
	})
	return status, err
}

func (b *Broker) disconnect(ctx context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, conn := range b.inspectors {
		conn.Close(ctx)
	}
	b.inspectors = nil
}

// addUser makes a user to connect as, since an administrator may lack a vhost's permission, or the tag that
// keeps a message's user id. Deleting it first ends the connections of a run that was cut off. A login from
// outside the broker's own users is used as it is, because the broker may accept none of its own.
func (b *Broker) addUser(ctx context.Context, user string, vhosts []string) error {
	if _, err := b.Call(ctx, http.MethodGet, []string{"users", b.User}, "", nil); statusOf(err) == http.StatusNotFound {
		return nil
	}
	password := rand.Text()
	if err := cmp.Or(b.deleteUser(ctx, user), b.put(ctx, map[string]string{"password": password, "tags": "impersonator"}, "users", user)); err != nil {
		return err
	}
	for _, vhost := range vhosts {
		if err := b.put(ctx, map[string]string{"configure": ".*", "write": ".*", "read": ".*"}, "permissions", vhost, user); err != nil {
			return err
		}
	}
	b.uri.User, b.uri.Password = user, password
	return nil
}

func (b *Broker) deleteUser(ctx context.Context, user string) error {
	if _, err := b.Call(ctx, http.MethodDelete, []string{"users", user}, "", nil); statusOf(err) != http.StatusNotFound {
		return err
	}
	return nil
}
