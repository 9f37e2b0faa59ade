package httpfront

import (
	"cmp"
	"encoding/base64"
	"math"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/broker"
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
func (h messageHandlers) takeMessages(r *request) (answer, error) {
	order, err := decode(r, readTakeOrder)
	if err != nil {
		return answer{}, err
	}
	if order.count == 0 && r.namedQueue() == nil {
		return answer{}, topology.NoQueue(r.name("vhost"), r.name("queue"))
	}
	taken := []takenMessage{}
	err = r.onChannel(func(channel *broker.Channel) (err error) {
		// The messages are held until there are enough, so that none comes twice.
		began, size := time.Now(), 0
		for len(taken) < int(order.count) && size < maxTakenBytes && time.Since(began) < maxTakingTime && err == nil {
			from, left, getErr := channel.Get(r.ctx, r.name("queue"), false)
			if err = getErr; from == nil {
				break
			}
			var loaded []broker.Delivery
			if loaded, err = from.Next(r.ctx, nil, 1, 1); len(loaded) > 0 {
				taken = append(taken, order.describe(&loaded[0], left))
				size += len(taken[len(taken)-1].Payload) + len(loaded[0].Properties)
			}
		}
		if err = cmp.Or(err, r.ctx.Err()); err != nil {
			order.settlement = queue.Release
		}
		channel.SettleAll(order.settlement)
		return err
	})
	return answer{http.StatusOK, taken}, err
}

func (t *takeOrder) describe(m *broker.Delivery, left uint64) takenMessage {
	described := takenMessage{
		PayloadBytes: len(m.Body), Redelivered: m.Redelivered, Exchange: text.Name(m.Exchange), Key: text.Name(m.Key),
		Left: left, Properties: describeProperties(m.Properties),
	}
	shown := m.Body[:min(int64(len(m.Body)), t.truncate)]
	if !t.base64 && utf8.Valid(shown) {
		described.Payload, described.Encoding = string(shown), "string"
	} else {
		described.Payload, described.Encoding = base64.StdEncoding.EncodeToString(shown), "base64"
	}
	return described
}
