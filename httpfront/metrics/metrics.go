package metrics

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/routing"
)

// Metrics is one node's metrics. It exists before the node's other parts, which tell it of events.
type Metrics struct {
	Sources
	syncTime   prometheus.Histogram
	leased     atomic.Bool
	leasesLost atomic.Uint64
	scrapes    chan struct{} // holds a token for each that is running
}

// Sources is what a scrape reads.
type Sources struct {
	Name     string // of the node
	Table    *routing.Table
	Cluster  Cluster
	Stats    *stats.Collector
	Replicas interface{ Reports() []queue.Report }
	Discards *discard.Ledger
}

// Cluster is what metrics need of the node's membership.
type Cluster interface {
	Status() cluster.Status
	Leased() bool
	Watch(func())
}

const (
	// maxScrapes bounds the scrapes at once, since they need no login. One more gets 503.
	maxScrapes = 8
	// writeTimeout ends a scrape whose client does not read.
	writeTimeout = time.Minute
)

// New returns metrics that serve nothing until Mount.
func New() *Metrics {
	return &Metrics{
		scrapes: make(chan struct{}, maxScrapes),
		syncTime: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "trefoil_log_sync_seconds", Help: "Time to write and sync one batch of the queues' log.",
			Buckets: prometheus.ExponentialBuckets(0.000125, 2, 16),
		}),
	}
}

// ObserveSync records how long one batch of the log took.
func (m *Metrics) ObserveSync(took time.Duration) { m.syncTime.Observe(took.Seconds()) }

// Mount adds RabbitMQ's three endpoints to a mux.
func (m *Metrics) Mount(mux *http.ServeMux, sources Sources) {
	m.Sources = sources
	m.Cluster.Watch(m.leaseChanged)
	m.leaseChanged()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		m.serve(w, r, "aggregated", (*scrape).aggregated)
	})
	mux.HandleFunc("GET /metrics/per-object", func(w http.ResponseWriter, r *http.Request) {
		m.serve(w, r, "per-object", (*scrape).perObject)
	})
	mux.HandleFunc("GET /metrics/detailed", m.serveDetailed)
}

func (m *Metrics) leaseChanged() {
	if leased := m.Cluster.Leased(); m.leased.Swap(leased) && !leased {
		m.leasesLost.Add(1)
	}
}

func (m *Metrics) serveDetailed(w http.ResponseWriter, r *http.Request) {
	asked, vhosts := r.URL.Query()["family"], r.URL.Query()["vhost"]
	for _, name := range asked {
		if families[name] == nil {
			known := slices.Sorted(maps.Keys(families))
			http.Error(w, fmt.Sprintf("the family %q is unknown, expected one of %v", name, known), http.StatusBadRequest)
			return
		}
	}
	m.serve(w, r, "detailed", func(s *scrape) { s.detailed(asked, vhosts) })
}

func (m *Metrics) serve(w http.ResponseWriter, r *http.Request, endpoint string, collect func(*scrape)) {
	select {
	case m.scrapes <- struct{}{}:
		defer func() { <-m.scrapes }()
	default:
		http.Error(w, fmt.Sprintf("%d scrapes are running already", maxScrapes), http.StatusServiceUnavailable)
		return
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // Every server of ours supports it.
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(func(out chan<- prometheus.Metric) {
		s := &scrape{Metrics: m, out: out, descriptions: map[string]*prometheus.Desc{}}
		s.identity(endpoint)
		collect(s)
	}))
	if endpoint != "detailed" {
		registry.MustRegister(m.syncTime, collectors.NewGoCollector(),
			collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "rabbitmq"}))
	}
	// OpenMetrics spells a bucket's bound as "100.0", which the dashboards match and Prometheus 2 keeps.
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true}).ServeHTTP(w, r)
}
