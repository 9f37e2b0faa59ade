package httpfront_test

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/operator"
)

func TestABodyOfCountlessValuesIsRefused(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		values := func(n int) string { return `{"x":[{}` + strings.Repeat(",{}", n) + "]}" }
		o.Refused(400, "more than 32768 values", publishToDefault, values(1<<20))
		o.Refused(400, "more than 32768 values", "PUT queues/{v}/q", values(1<<18))
	})
}

func TestALargeMessageIsPublishedWithOrWithoutALength(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/q", "")
		message := `{"routing_key":"q","payload":"` + strings.Repeat("x", 1<<20) + `"}`
		// Together they are more than the node's budget, so each must give its room back.
		for i := range 30 {
			var body io.Reader = strings.NewReader(message)
			if i%2 == 0 {
				body = io.MultiReader(body) // It hides the length.
			}
			response, err := o.Door.Client().Post("http://guest:guest@"+o.Door.HTTP+"/api/exchanges/"+url.PathEscape(o.VHost)+"/amq.default/publish", "", body)
			if err != nil {
				t.Fatal(err)
			}
			if response.Body.Close(); response.StatusCode != http.StatusOK {
				t.Fatalf("publish %d: %s", i, response.Status)
			}
		}
		o.Has("POST queues/{v}/q/get", `{"count":2,"ackmode":"ack_requeue_false","truncate":1}`, `[{"payload_bytes":1048576},{"payload_bytes":1048576}]`)
	})
}
