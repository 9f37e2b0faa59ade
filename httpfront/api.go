package httpfront

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/httpfront/internal/listing"
	"github.com/trefoil-mq/trefoil/httpfront/internal/router"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// API is an http.Handler for the paths that Serves reports.
type API struct {
	config  Config
	table   *routing.Table
	stats   *stats.Collector
	router  router.Router[route]
	origins http.CrossOriginProtection
}

// Config is what the API works with.
type Config struct {
	Table   *routing.Table
	Cluster Cluster
	Broker  *broker.Broker
	Stats   *stats.Collector
	Losses  Losses
	// Disk and ClockOffset are the last that is known of a node, also of one that no longer answers.
	Disk        func(ids.Node) peer.Disk
	ClockOffset func(ids.Node) time.Duration
	// Ready says why clients should not be sent to this node, or nil.
	Ready func() error
	// CertificateExpiry is when the listeners' certificate ends. It is nil without TLS.
	CertificateExpiry func() time.Time
	Version           string
	Logger            *slog.Logger
}

// Cluster is what the API needs of the node's membership.
type Cluster interface {
	Submit(context.Context, topology.Change) (topology.Result, error)
	Leased() bool
	AwaitLease(context.Context) error
	Status() cluster.Status
}

const (
	// leaseTimeout is how long a request waits for a majority before it is refused. It outlasts an election.
	leaseTimeout = 5 * time.Second
	// operationTimeout bounds the work of one request. It then gets 503.
	operationTimeout = 30 * time.Second
	// transferTimeout bounds the reading of a body, and separately the writing of an answer.
	transferTimeout = 2 * time.Minute
	// maxWarnings keeps the headers of an answer within what proxies pass. Further ones are left out.
	maxWarnings = 3
)

// New returns the API.
func New(config Config) *API {
	a := &API{config: config, table: config.Table, stats: config.Stats}
	for _, route := range a.routes() {
		a.add(route)
	}
	return a
}

func (a *API) add(r route) {
	method, pattern, _ := strings.Cut(r.pattern, " ")
	a.router.Add(method, pattern, r)
}

// Mount adds a route for administrators, with a pattern such as "PUT /api/nodes/{name}/drain".
// Call it before the API serves.
func (a *API) Mount(pattern string, handler http.HandlerFunc) {
	a.add(route{pattern, auth.Administrator, plain(handler)})
}

// Serves reports whether a request is the API's. Those must not pass through an http.ServeMux,
// which would redirect some names.
func Serves(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/api/") || strings.HasPrefix(r.URL.Path, "/debug/pprof")
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if r.ContentLength != 0 { // Even the body of a refused request is read, to reuse the connection.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTimeout)) // Every server of ours supports it.
	}
	call := &request{Request: r, writer: w, account: a.config.Broker.Budget().Open()}
	call.startWork()
	defer func() { call.cancel() }()
	answer, err := a.dispatch(call)
	if err != nil {
		answer = refusalFor(err).answer()
	}
	a.write(w, answer)
}

func (a *API) dispatch(r *request) (answer, error) {
	defer r.account.Hold(0, 0)
	if err := a.checkOrigin(r); err != nil {
		return answer{}, err
	}
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	match, allowed := a.router.Find(method, r.URL)
	switch {
	case match == nil && allowed == nil:
		return answer{}, errNotFound
	case match == nil:
		r.writer.Header().Set("Allow", strings.Join(allowed, ", "))
		return answer{}, &refusal{http.StatusMethodNotAllowed, "method_not_allowed", "this path takes " + strings.Join(allowed, ", ")}
	}
	r.names, r.route, r.readmit = match.Names, match.Value, func() error { return a.admitNow(r) }
	a.resolveEscapes(r)
	err := a.admitNow(r)
	if err == nil {
		r.query, err = listing.Parse(r.URL.Query())
	}
	if err != nil {
		return answer{}, err
	}
	return match.Value.handle(r)
}

// resolveEscapes lets a person leave the mark off an escaped name, unless the name exists as it is typed.
func (a *API) resolveEscapes(r *request) {
	resolve := func(placeholder string, exists func(name string) bool) {
		if typed := r.name(placeholder); strings.Contains(typed, `\x`) && !exists(typed) && exists(text.Unescape(typed+text.Mark)) {
			r.names[placeholder] = text.Unescape(typed + text.Mark)
		}
	}
	resolve("vhost", a.table.HasVHost)
	resolve("user", func(name string) bool { return a.table.User(name) != nil })
	resolve("queue", func(name string) bool { return a.table.Queue(r.name("vhost"), name) != nil })
	resolve("exchange", func(name string) bool { return a.table.Exchange(r.name("vhost"), name) != nil })
}

// submit has the catalog decide on an operator's change.
func (a *API) submit(r *request, change topology.Change) error {
	result, err := a.config.Cluster.Submit(r.ctx, topology.Mandated{Mandate: r.mandate(), Change: change})
	if result.Changed {
		a.config.Broker.Emit(broker.Event{Kind: broker.DefinitionsChanged, Actor: r.actor(), VHost: r.name("vhost"), Name: r.Method + " " + r.URL.EscapedPath()})
	}
	return err
}

// warn adds sentences of printable ASCII to an answer whose status and body RabbitMQ has fixed.
func (r *request) warn(warnings ...string) {
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		r.writer.Header().Add("X-Trefoil-Warning", warning)
	}
}

// put submits a change that creates or replaces an object.
func (a *API) put(r *request, existed bool, change topology.Change) (answer, error) {
	return stored(existed), a.submit(r, change)
}

// remove submits a change that deletes an object.
func (a *API) remove(r *request, exists bool, change topology.Change) (answer, error) {
	if !exists {
		return answer{}, errNotFound
	}
	return noContent, a.submit(r, change)
}

// asClient does something in the request's vhost with the rights that its user has over AMQP.
func (a *API) asClient(r *request, do func(*broker.Conn) error) error {
	client, err := a.config.Broker.Connect(r.ctx, r.user, r.name("vhost"), broker.ConnInfo{Listing: activity.Connection{Protocol: "HTTP", Peer: r.actor().Address}, Transient: true})
	if err != nil {
		return err
	}
	defer client.Close(r.ctx)
	return do(client)
}

// onChannel is asClient for what takes a channel.
func (a *API) onChannel(r *request, do func(*broker.Channel) error) error {
	return a.asClient(r, func(client *broker.Conn) error {
		channel, err := client.OpenChannel(r.ctx, 1)
		if err != nil {
			return err
		}
		return do(channel)
	})
}
