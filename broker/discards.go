package broker

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// maxExplainedHeaders, in bytes, is as much as the usual frame lets a publisher send.
const maxExplainedHeaders = 128 << 10

// Discards is the node's ledger of dropped messages.
func (b *Broker) Discards() *discard.Ledger { return b.discards }

// CountDiscard records a message that the client published to this exchange, or got through it.
func (c *Client) CountDiscard(reason discard.Reason, exchange []byte) {
	c.broker.discards.Count(discard.Line{VHost: c.vhost, Kind: discard.Exchange, Name: string(exchange), Reason: reason})
}

// CountUnroutable records a message that no queue took. It is nil if its queues were deleted under it.
func (c *Client) CountUnroutable(m *Message) {
	if m == nil {
		c.broker.discards.Count(discard.Line{VHost: c.vhost, Kind: discard.Other, Reason: discard.Unroutable})
		return
	}
	properties, _ := amqp.ParseProperties(m.Properties) // Route has checked them.
	c.broker.discards.Unroutable(c.vhost, m.Exchange, m.Key, properties.Headers)
}

// Explain says where a message would go, and publishes nothing. It needs the right to read from
// the exchange or to write to it.
func (c *Client) Explain(ctx context.Context, exchange, key string, headers amqp.Table) (topology.Explanation, error) {
	if err := c.authorize(ctx, onExchange(topology.Read, exchange)); err != nil &&
		(!(errs.KindOf(err) == errs.Forbidden) || c.check(onExchange(topology.Write, exchange)) != nil) {
		return topology.Explanation{}, err
	}
	if len(key) > maxName {
		return topology.Explanation{}, errs.New(errs.Invalid, "routing_key has %d bytes, expected at most %d", len(key), maxName)
	}
	p := payload{Message: Message{Exchange: []byte(exchange), Key: []byte(key)}}
	properties := amqp.Properties{Flags: amqp.FlagHeaders, Headers: amqp.SetFields(nil, headers)}
	if len(properties.Headers) > maxExplainedHeaders {
		return topology.Explanation{}, errs.New(errs.Invalid,
			"headers take %d bytes, expected at most %d", len(properties.Headers), maxExplainedHeaders)
	}
	if err := p.adapt(&properties, nil); err != nil {
		return topology.Explanation{}, err
	}
	routable := p.routable(&properties)
	explanation, found := c.broker.table.Explain(c.vhost, &routable)
	if !found {
		return explanation, topology.NoExchange(c.vhost, exchange)
	}
	return explanation, nil
}
