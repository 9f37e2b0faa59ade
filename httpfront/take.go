package httpfront

import (
	"cmp"
	"context"
	"encoding/base64"
	"math"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// maxTaken bounds the count of one request. More is refused.
	maxTaken = 50_000
	// A request answers with what it has after this many bytes or this long.
	maxTakenBytes = 64 << 20
	maxTakingTime = operationTimeout / 2
	// settleTimeout bounds the wait for the queue to commit the settlement, which follows in any case.
	settleTimeout = 2 * time.Second
)

// A get that requeues is a look, which costs a message nothing.
var ackModes = map[string]queue.Settlement{
	"ack_requeue_true": queue.Release, "reject_requeue_true": queue.Release,
	"ack_requeue_false": queue.Ack, "reject_requeue_false": queue.Reject,
}

// takeOrder is what a request to take messages asks for.
type takeOrder struct {
	count, truncate int64
	settlement      queue.Settlement
	base64          bool
}

type takenMessage struct {
	PayloadBytes int       `json:"payload_bytes"`
	Redelivered  bool      `json:"redelivered"`
	Exchange     text.Name `json:"exchange"`
	Key          text.Name `json:"routing_key"`
	Left         uint64    `json:"message_count"`
	Properties   table     `json:"properties"`
	Payload      string    `json:"payload"`
	Encoding     string    `json:"payload_encoding"`
}

func readTakeOrder(o *jsondoc.Object) takeOrder {
	o.Require("count", "ackmode")
	order := takeOrder{count: o.Int("count", 0), truncate: o.Int("truncate", math.MaxInt64)}
	if order.count < 0 || order.count > maxTaken {
		o.Fail("count", "is %d, expected 0 to %d", order.count, maxTaken)
	}
	if order.truncate < 0 {
		o.Fail("truncate", "is negative")
	}
	var known bool
	if order.settlement, known = ackModes[o.Word("ackmode", "")]; !known {
		o.Fail("ackmode", "must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false")
	}
	encoding := o.Word("encoding", "auto")
	if order.base64 = encoding == "base64"; !order.base64 && encoding != "auto" {
		o.Fail("encoding", "is %.64q, expected auto or base64", encoding)
	}
	return order
}

// takeMessages is basic.get, repeated. If it fails, every message goes back as it was.
func (a *API) takeMessages(r *request) (answer, error) {
	order, err := decode(r, readTakeOrder)
	if err != nil {
		return answer{}, err
	}
	t := taking{takeOrder: order, messages: []takenMessage{}}
	err = a.asClient(r, func(client *broker.Client) (err error) {
		if t.queue, err = client.Source(r.ctx, r.name("queue")); err != nil {
			return err
		}
		t.client, t.session = client, client.Sender(t.queue.ID)
		if err := cmp.Or(t.run(r.ctx), r.ctx.Err()); err != nil {
			t.settle(queue.Release)
			return err
		}
		t.settle(order.settlement)
		return nil
	})
	if err != nil {
		return answer{}, err
	}
	a.stats.Count(func(c *activity.Counters) { c.Traffic[activity.Got] += uint64(len(t.messages)) })
	return answer{http.StatusOK, t.messages}, nil
}

// taking holds messages until it has them all, so that it gets none twice.
type taking struct {
	takeOrder
	client   *broker.Client
	queue    *topology.Queue
	session  queue.Sender
	held     []queue.MessageID
	messages []takenMessage
}

func (t *taking) run(ctx context.Context) error {
	began, size := time.Now(), 0
	for len(t.messages) < int(t.count) && size < maxTakenBytes && time.Since(began) < maxTakingTime {
		got, err := t.client.Get(ctx, t.queue)
		if err != nil || !got.Found {
			return err
		}
		t.held = append(t.held, got.Delivery.ID)
		payloads, err := t.session.Load(ctx, []queue.Delivery{got.Delivery})
		if err != nil {
			return broker.QueueError(t.queue, err)
		}
		if payloads[0] == nil {
			continue // No good copy is left, and Load has settled it.
		}
		m, err := broker.OpenDelivery(t.queue, got.Delivery, payloads[0])
		if err != nil {
			return broker.QueueError(t.queue, err)
		}
		described := t.describe(&m, got)
		t.messages, size = append(t.messages, described), size+len(described.Payload)+len(m.Properties)
	}
	return nil
}

func (t *taking) describe(m *broker.Message, got queue.Got) takenMessage {
	described := takenMessage{
		PayloadBytes: len(m.Body), Redelivered: got.Delivery.Redelivered, Exchange: text.Name(m.Exchange), Key: text.Name(m.Key),
		Left: got.Ready, Properties: describeProperties(m.Properties),
	}
	shown := m.Body[:min(int64(len(m.Body)), t.truncate)]
	if !t.base64 && utf8.Valid(shown) {
		described.Payload, described.Encoding = string(shown), "string"
	} else {
		described.Payload, described.Encoding = base64.StdEncoding.EncodeToString(shown), "base64"
	}
	return described
}

// settle waits a little for the commit, so that the client's next request sees it through any node.
func (t *taking) settle(how queue.Settlement) {
	if len(t.held) == 0 {
		return
	}
	committed := make(chan struct{})
	t.session.Settle(how, t.held)
	t.session.Flush(func(error) { close(committed) })
	select {
	case <-committed:
	case <-time.After(settleTimeout):
	}
}
