package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/trefoil-mq/trefoil/internal/text"
)

// collector describes nothing in advance, so that registering it does not run it.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// scrape is one request for metrics.
type scrape struct {
	*Metrics
	out          chan<- prometheus.Metric
	descriptions map[string]*prometheus.Desc
}

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

// emit sends one sample. Its labels are names and values in turn.
func (s *scrape) emit(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, text.Escape(labels[i+1]))
	}
	if s.descriptions[name] == nil {
		s.descriptions[name] = prometheus.NewDesc(name, help, names, nil)
	}
	s.out <- prometheus.MustNewConstMetric(s.descriptions[name], kind, value, values...)
}

func (s *scrape) gauge(name, help string, value uint64, labels ...string) {
	s.emit(gauge, name, help, float64(value), labels...)
}

func (s *scrape) counter(name, help string, value uint64, labels ...string) {
	s.emit(counter, name, help, float64(value), labels...)
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
