package scale

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// BenchmarkBindings lists, exports and deletes the bindings of one exchange.
func BenchmarkBindings(b *testing.B) {
	atSizes(b, func(r rig, count int) {
		bindings := make([]string, count)
		for i := range bindings {
			bindings[i] = fmt.Sprintf(`{"source":"x","destination":"q","destination_type":"queue","routing_key":"a.%d.*"}`, i)
		}
		definitions := `{"exchanges":[{"name":"x","type":"topic"}],"queues":[{"name":"q"}],"bindings":[` + strings.Join(bindings, ",") + "]}"
		r.call(http.MethodPost, "definitions/%2F", definitions)
		time.Sleep(settleTime)
		best := func(path string) time.Duration {
			return min(r.call(http.MethodGet, path, ""), r.call(http.MethodGet, path, ""), r.call(http.MethodGet, path, ""))
		}
		r.reportMillis(best("bindings"), "listed")
		r.reportMillis(best("definitions"), "exported")
		r.reportMillis(r.call(http.MethodDelete, "exchanges/%2F/x", ""), "deleted")
	}, 5000, 50_000)
}

// call returns how long the management API took to answer in full.
func (r rig) call(method, path, body string) time.Duration {
	began := time.Now()
	response := get(http.DefaultClient.Do(get(http.NewRequest(method, "http://guest:guest@"+r.Node(0).Address(testbed.HTTP)+"/api/"+path, strings.NewReader(body))))) //nolint:bodyclose // It is, behind get.
	defer response.Body.Close()
	if answer := get(io.ReadAll(response.Body)); response.StatusCode >= http.StatusMultipleChoices {
		r.Fatalf("%s %s: %s", method, path, answer)
	}
	return time.Since(began)
}
