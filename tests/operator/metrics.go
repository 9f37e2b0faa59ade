package operator

import (
	"fmt"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

// Scrape reads one node's metrics with Prometheus's own parser.
func (o Operator) Scrape(node fakenode.Door, path string) map[string]*dto.MetricFamily {
	o.T.Helper()
	r := o.Send("GET", "http://"+node.Metrics+path, "")
	if r.Status != 200 {
		o.T.Fatalf("%s gave %d: %s", path, r.Status, r.Body)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(r.Body))
	o.Check(err)
	return families
}

// Sum adds up a metric over the running nodes, as a dashboard does. Of a histogram it takes the count.
func (o Operator) Sum(path, name string) (sum float64) {
	o.T.Helper()
	found := false
	for _, node := range o.Doors {
		socket, err := node.Dial("tcp", node.Metrics)
		if err != nil {
			continue
		}
		socket.Close()
		for _, m := range o.Scrape(node, path)[name].GetMetric() {
			sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			found = true
		}
	}
	if !found {
		o.T.Errorf("%s has no %s", path, name)
	}
	return sum
}

// AwaitSum waits until Sum is want.
func (o Operator) AwaitSum(path, name string, want float64) {
	o.T.Helper()
	o.Await(func() string {
		if got := o.Sum(path, name); got != want {
			return fmt.Sprintf("%s is %v on %s, want %v", name, got, path, want)
		}
		return ""
	})
}
