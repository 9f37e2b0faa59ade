package httpfront

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/auth/oauth"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/httpfront/internal/listing"
	"github.com/trefoil-mq/trefoil/httpfront/internal/router"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// API is an http.Handler for /api and /debug/pprof.
type API struct {
	config    Config
	admission admission
	router    router.Router[route]
}

// Config is what the API works with.
type Config struct {
	Table   *routing.Table
	Cluster Cluster
	Broker  *broker.Broker
	Stats   *stats.Collector
	Events  *event.Journal
	Losses  Losses
	// OAuth may be nil.
	OAuth *oauth.Provider
	// Disk and ClockOffset are the last that is known of a node, also of one that no longer answers.
	Disk        func(ids.Node) peer.Disk
	ClockOffset func(ids.Node) time.Duration
	// Ready says why clients should not be sent to this node, or nil.
	Ready func() error
	// CertificateExpiry is when the listeners' certificate ends. It is nil without TLS.
	CertificateExpiry func() time.Time
	Profiles          http.Handler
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
	a := &API{config: config, admission: admission{table: config.Table, cluster: config.Cluster, broker: config.Broker}}
	for _, route := range routes(config) {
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
	a.add(route{pattern, auth.Administrator, func(r *request) (answer, error) {
		r.Request = r.WithContext(context.WithValue(r.Context(), actorKey{}, r.actor()))
		return plain(handler)(r)
	}})
}

type actorKey struct{}

// ActorOf is who has made a request to a mounted route.
func ActorOf(r *http.Request) event.Actor { return r.Context().Value(actorKey{}).(event.Actor) }

// Before returns a handler that gives the API its paths, and the pages all others. The API's must not
// pass through an http.ServeMux, which would redirect some names.
func (a *API) Before(pages http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") || strings.HasPrefix(r.URL.Path, "/debug/pprof") {
			a.ServeHTTP(w, r)
		} else {
			pages.ServeHTTP(w, r)
		}
	})
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if r.ContentLength != 0 { // Even the body of a refused request is read, to reuse the connection.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTimeout)) // Every server of ours supports it.
	}
	call := &request{Request: r, writer: w, table: a.config.Table, cluster: a.config.Cluster, broker: a.config.Broker, account: a.config.Broker.Budget().Open()}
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
	if err := a.admission.checkOrigin(r); err != nil {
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
	r.names, r.route, r.readmit = match.Names, match.Value, func() error { return a.admission.admitNow(r) }
	a.admission.resolveEscapes(r)
	err := a.admission.admitNow(r)
	if err == nil {
		r.query, err = listing.Parse(r.URL.Query())
	}
	if err == nil {
		err = r.parseSampling()
	}
	if err != nil {
		return answer{}, err
	}
	return match.Value.handle(r)
}
