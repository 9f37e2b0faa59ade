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

func (a *API) describeExchanges(r *request, exchanges ...*topology.Exchange) (all []exchangeInfo) {
	trend := a.stats.Exchanges.Trend()
	for _, x := range exchanges {
		all = append(all, exchangeInfo{
			Name: text.Name(x.Name), VHost: text.Name(x.VHost), Type: x.Type,
			Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal,
			Arguments: jsondoc.FromTable(x.Arguments), Policy: text.Name(a.table.ExchangePolicy(x.VHost, x.Name).Name),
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

func (a *API) namedExchange(r *request) *topology.Exchange {
	return a.table.Exchange(r.name("vhost"), r.exchangeName("exchange"))
}

func (a *API) listExchanges(r *request) (answer, error) {
	var all []*topology.Exchange
	for _, vhost := range a.vhostsOf(r) {
		all = append(all, a.table.Exchanges(vhost.Name)...)
	}
	return list(r, a.describeExchanges(r, all...))
}

func (a *API) getExchange(r *request) (answer, error) {
	x := a.namedExchange(r)
	if x == nil {
		return answer{}, errNotFound
	}
	return first(r, a.describeExchanges(r, x))
}

func (a *API) putExchange(r *request) (answer, error) {
	x, err := decode(r, func(o *jsondoc.Object) topology.Exchange {
		x := definitions.ReadExchange(o, r.name("vhost"), r.exchangeName("exchange")).Exchange
		x.Durable = o.Bool("durable", false)
		return x
	})
	if err := cmp.Or(err, checkShort("the exchange's name", x.Name)); err != nil {
		return answer{}, err
	}
	existed := a.namedExchange(r) != nil
	r.warn(a.table.Warnings(x.VHost, x.Arguments)...)
	return stored(existed), a.asClient(r, func(client *broker.Conn) error { return client.DeclareExchange(r.ctx, x) })
}

func (a *API) deleteExchange(r *request) (answer, error) {
	x := a.namedExchange(r)
	if x == nil {
		return answer{}, errNotFound
	}
	return noContent, a.asClient(r, func(client *broker.Conn) error {
		return client.DeleteExchange(r.ctx, x.Name, r.flag("if-unused"))
	})
}
