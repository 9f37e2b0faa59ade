package broker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	exchangeDelayHeader = "x-delay"
	deliveryDelayHeader = "x-opt-delivery-delay"
	deliveryTimeHeader  = "x-opt-delivery-time"
	deduplicationHeader = "x-deduplication-header"
)

// delayMark is in the name of every delay header, so one search clears most messages of all three.
var delayMark = []byte("-del")

// publishOptions is what a message's headers ask of its queues: when to deliver it, and by which key to
// know it again.
type publishOptions struct {
	meta queue.Meta
	now  int64 // queue time, if the message names a time
	// exchangeDelay applies only to the queues behind a delayed exchange, which are in order of id.
	exchangeDelay uint64
	behindDelay   []*topology.Queue
}

func (o *publishOptions) metaFor(q *topology.Queue) queue.Meta {
	meta := o.meta
	_, behind := slices.BinarySearchFunc(o.behindDelay, q.ID, func(q *topology.Queue, id ids.Queue) int { return cmp.Compare(q.ID, id) })
	if behind {
		o.delayAtLeast(&meta, o.exchangeDelay)
	}
	return meta
}

// delayAtLeast lets the later of two delays count.
func (o *publishOptions) delayAtLeast(meta *queue.Meta, milliseconds uint64) {
	asked := int64(meta.Delay)
	if meta.DelayIsTime {
		asked -= o.now
	}
	if milliseconds > 0 && int64(milliseconds) > asked {
		meta.Delay, meta.DelayIsTime = milliseconds, false
	}
}

// readDeliveryTime acts on the two headers that delay a message on any exchange.
func (o *publishOptions) readDeliveryTime(headers []byte, clock Clock) error {
	o.now = clock.Now().UnixMilli()
	correction := clock.Correction().Milliseconds()
	at, err := millisecondsHeader(headers, deliveryTimeHeader, 0, o.now+correction+maxExpiration, "Unix milliseconds, at most ten years from now")
	if err != nil {
		return err
	}
	if o.meta.DelayIsTime = at > 0; at > 0 {
		o.meta.Delay = uint64(max(int64(at)-correction, 1))
	}
	delay, err := millisecondsHeader(headers, deliveryDelayHeader, 0, maxExpiration, "milliseconds, from 0 to ten years")
	o.delayAtLeast(&o.meta, delay)
	return err
}

// readExchangeDelay acts on x-delay, which means nothing to other exchanges. A negative one is no
// delay, because RabbitMQ's plugin marks so a message that has waited.
func (b *Broker) readExchangeDelay(o *publishOptions, vhost string, m *topology.Routable, queues []*topology.Queue) error {
	delay, err := millisecondsHeader(m.Properties.Headers, exchangeDelayHeader, math.MinInt64, maxExpiration, "milliseconds, at most ten years")
	if delay == 0 && err == nil {
		return nil
	}
	if o.exchangeDelay, o.behindDelay = delay, b.table.BehindDelay(vhost, m, queues); len(o.behindDelay) == 0 {
		return nil
	}
	return err
}

func mayAskForDelay(headers []byte) bool { return bytes.Contains(headers, delayMark) }

// millisecondsHeader returns 0 for a header that is absent, void or negative.
func millisecondsHeader(headers []byte, name string, least, most int64, expected string) (uint64, error) {
	value, _ := amqp.FindField(headers, name)
	if value == nil {
		return 0, nil
	}
	n, ok := toNumber(value)
	if seconds, isTimestamp := value.(amqp.Timestamp); isTimestamp && name == deliveryTimeHeader {
		n, ok = float64(seconds)*1000, true
	}
	if inRange := float64(least) <= n && n <= float64(most); !ok || !inRange {
		return 0, errs.New(errs.Invalid, "invalid header '%s': expected %s, got the %s %.40q",
			name, expected, amqp.TypeName(value), amqp.Describe(value))
	}
	return uint64(max(math.Ceil(n), 0)), nil
}

// toNumber also reads text and floats, which is how JavaScript and command lines send numbers.
func toNumber(value any) (float64, bool) {
	switch v := value.(type) {
	case float32:
		return float64(v), true
	case float64:
		return v, true
	case string, []byte:
		n, err := strconv.ParseFloat(strings.TrimSpace(amqp.Describe(v)), 64)
		return n, err == nil
	}
	n, ok := amqp.Integer(value)
	return float64(n), ok
}

// readKey digests the message's identity, if one of its queues will look at it.
func (o *publishOptions) readKey(protocol message.Protocol, properties *message.View, queues []*topology.Queue) {
	if !slices.ContainsFunc(queues, deduplicates) {
		return
	}
	identity := properties.MessageID
	if identity == nil && protocol == message.AMQP10 {
		identity, _ = amqp.FindBytes(properties.Headers, message.LongIDHeader)
	}
	if value, _ := properties.Header(deduplicationHeader); value != nil && !amqp.Equal(value, "") {
		identity = identityOf(value)
	}
	if len(identity) > 0 {
		digest := sha256.Sum256(identity)
		o.meta.Key = queue.Key(digest[:])
	}
}

// identityOf makes 7 and "7" the same, but keeps the structure of tables and arrays.
func identityOf(value any) []byte {
	switch value.(type) {
	case amqp.Table, []any:
		return []byte(amqp.Fingerprint(amqp.Table{"": value}))
	}
	return []byte(amqp.Describe(value))
}

func deduplicates(q *topology.Queue) bool { return q.Behaviour.Settings.DeduplicationSize > 0 }
