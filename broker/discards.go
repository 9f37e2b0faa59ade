package broker

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// maxExplainedHeaders, in bytes, is as much as the usual frame lets a publisher send.
const maxExplainedHeaders = 128 << 10

// Discards is the node's ledger of dropped messages.
func (b *Broker) Discards() *discard.Ledger { return b.discards }

// CountAbandoned records a publish that the front has read and will never send.
func (c *Conn) CountAbandoned(exchange []byte) { c.countDiscard(discard.Abandoned, exchange) }

// countDiscard records a message that the client published to this exchange, or got through it.
func (c *Conn) countDiscard(reason discard.Reason, exchange []byte) {
	c.broker.discards.Count(discard.Line{VHost: c.vhost, Kind: discard.Exchange, Name: string(exchange), Reason: reason})
}

// countUnroutable records a message that no queue took. It is nil if its queues were deleted under it.
func (c *Conn) countUnroutable(m *message.Message) {
	if m == nil {
		c.broker.discards.Count(discard.Line{VHost: c.vhost, Kind: discard.Other, Reason: discard.Unroutable})
		return
	}
	properties, _ := m.View()
	c.broker.discards.Unroutable(c.vhost, m.Exchange, m.Key, properties.Headers)
}

// Explain says where a message would go, and publishes nothing. It needs the right to read from
// the exchange or to write to it.
func (c *Conn) Explain(ctx context.Context, exchange, key string, headers amqp.Table) (topology.Explanation, error) {
	if err := c.authorize(ctx, onExchange(topology.Read, exchange)); err != nil &&
		(errs.KindOf(err) != errs.Forbidden || c.access.check(onExchange(topology.Write, exchange)) != nil) {
		return topology.Explanation{}, err
	}
	if err := checkKey([]byte(key)); err != nil {
		return topology.Explanation{}, err
	}
	m := message.Stored{Message: message.Message{Exchange: []byte(exchange), Key: []byte(key)}}
	properties := message.View{Flags: amqp.FlagHeaders, Headers: amqp.SetFields(nil, headers)}
	if len(properties.Headers) > maxExplainedHeaders {
		return topology.Explanation{}, errs.New(errs.Invalid,
			"headers take %d bytes, expected at most %d", len(properties.Headers), maxExplainedHeaders)
	}
	if err := adapt(&m, &properties, nil); err != nil {
		return topology.Explanation{}, err
	}
	routable := routableOf(&m, &properties)
	explanation, found := c.broker.table.Explain(c.vhost, &routable)
	if !found {
		return explanation, topology.NoExchange(c.vhost, exchange)
	}
	return explanation, nil
}
