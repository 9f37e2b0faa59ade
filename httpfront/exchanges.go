package httpfront

import (
	"cmp"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// routingHandlers serves exchanges and bindings.
type routingHandlers struct {
	table *routing.Table
	stats *stats.Collector
}

type exchangeInfo struct {
	Name       text.Name      `json:"name"`
	VHost      text.Name      `json:"vhost"`
	Type       string         `json:"type"`
	Durable    bool           `json:"durable"`
	AutoDelete bool           `json:"auto_delete"`
	Internal   bool           `json:"internal"`
	Arguments  table          `json:"arguments"`
	Policy     text.Name      `json:"policy,omitempty"`
	Stats      *exchangeStats `json:"message_stats,omitempty"` // absent until it has had a message, as in RabbitMQ
}

type exchangeStats struct {
	In         uint64  `json:"publish_in"`
	InDetails  details `json:"publish_in_details"`
	Out        uint64  `json:"publish_out"`
	OutDetails details `json:"publish_out_details"`
}

func (h routingHandlers) describeExchanges(r *request, exchanges ...*topology.Exchange) (all []exchangeInfo) {
	trend := h.stats.Exchanges.Trend()
	for _, x := range exchanges {
		all = append(all, exchangeInfo{
			Name: text.Name(x.Name), VHost: text.Name(x.VHost), Type: x.Type,
			Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal,
			Arguments: jsondoc.FromTable(x.Arguments), Policy: text.Name(h.table.ExchangePolicy(x.VHost, x.Name).Name),
			Stats: r.meter(trend.Span).exchange(trend, routing.ExchangeName{VHost: x.VHost, Name: x.Name}),
		})
	}
	return all
}

func (m meter) exchange(trend stats.Trend[map[ids.Node]stats.Exchanges], name routing.ExchangeName) *exchangeStats {
	var now, before routing.Traffic
	for node, counts := range trend.Now {
		earlier, answered := trend.Before[node]
		if !answered {
			earlier = counts // It adds nothing to the rates until it has answered twice.
		}
		now.In, now.Out = now.In+counts[name].In, now.Out+counts[name].Out
		before.In, before.Out = before.In+earlier[name].In, before.Out+earlier[name].Out
	}
	if now.In == 0 {
		return nil
	}
	s := new(exchangeStats)
	s.In, s.InDetails = m.counter(now.In, before.In)
	s.Out, s.OutDetails = m.counter(now.Out, before.Out)
	return s
}

// exchangeName is the name in the path, where amq.default stands for the empty one.
func (r *request) exchangeName(placeholder string) string {
	if name := r.name(placeholder); name != "amq.default" {
		return name
	}
	return ""
}

func (r *request) namedExchange() *topology.Exchange {
	return r.table.Exchange(r.name("vhost"), r.exchangeName("exchange"))
}

func (h routingHandlers) listExchanges(r *request) (answer, error) {
	var all []*topology.Exchange
	for _, vhost := range r.vhostsOf() {
		all = append(all, h.table.Exchanges(vhost.Name)...)
	}
	return list(r, h.describeExchanges(r, all...))
}

func (h routingHandlers) getExchange(r *request) (answer, error) {
	x := r.namedExchange()
	if x == nil {
		return answer{}, errNotFound
	}
	return first(r, h.describeExchanges(r, x))
}

func (h routingHandlers) putExchange(r *request) (answer, error) {
	x, err := decode(r, func(o *jsondoc.Object) topology.Exchange {
		x := definitions.ReadExchange(o, r.name("vhost"), r.exchangeName("exchange")).Exchange
		x.Durable = o.Bool("durable", false)
		return x
	})
	if err := cmp.Or(err, checkShort("the exchange's name", x.Name)); err != nil {
		return answer{}, err
	}
	existed := r.namedExchange() != nil
	r.warn(h.table.Warnings(x.VHost, x.Arguments)...)
	return stored(existed), r.asClient(func(client *broker.Conn) error { return client.DeclareExchange(r.ctx, x) })
}

func (h routingHandlers) deleteExchange(r *request) (answer, error) {
	x := r.namedExchange()
	if x == nil {
		return answer{}, errNotFound
	}
	return noContent, r.asClient(func(client *broker.Conn) error {
		return client.DeleteExchange(r.ctx, x.Name, r.flag("if-unused"))
	})
}
