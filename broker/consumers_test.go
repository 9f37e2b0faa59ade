package broker_test

import (
	"net/http"
	"testing"
	"time"
)

func TestStuckConsumerStandsOutAmongThree(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		for _, tag := range []string{"a", "stuck", "b"} {
			worker := c.another()
			c.must(worker.Qos(2, 0, false))
			deliveries, err := worker.Consume(q, tag, false, false, false, false, nil)
			c.must(err)
			go func() {
				for d := range deliveries {
					if tag != "stuck" {
						_ = d.Ack(false) // It fails only when the test is over.
					}
				}
			}()
		}
		type consumer struct {
			Tag     string                 `json:"consumer_tag"`
			Held    int                    `json:"messages_unacknowledged"`
			HeldFor int64                  `json:"oldest_unacknowledged_ms"`
			Acks    struct{ Rate float64 } `json:"ack_details"`
		}
		var consumers []consumer
		for range 60 {
			c.publish("", q, persistent("1", nil), persistent("2", nil), persistent("3", nil), persistent("4", nil))
			time.Sleep(time.Second)
			consumers = ask[[]consumer](c, http.MethodGet, "/api/consumers", "")
		}
		if len(consumers) != 3 {
			t.Fatalf("the consumers are %+v", consumers)
		}
		for _, got := range consumers {
			stuck := got.Held == 2 && got.HeldFor >= 59_000 && got.Acks.Rate == 0
			working := got.Held == 0 && got.HeldFor == 0 && got.Acks.Rate > 1
			if got.Tag == "stuck" && !stuck || got.Tag != "stuck" && !working {
				t.Errorf("a consumer is described as %+v", got)
			}
		}
	})
}
