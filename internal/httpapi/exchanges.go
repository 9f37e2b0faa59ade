package httpapi

import (
	"cmp"

	"github.com/trefoil-mq/trefoil/internal/broker"
	"github.com/trefoil-mq/trefoil/internal/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type exchangeInfo struct {
	Name       text.Name `json:"name"`
	VHost      text.Name `json:"vhost"`
	Type       string    `json:"type"`
	Durable    bool      `json:"durable"`
	AutoDelete bool      `json:"auto_delete"`
	Internal   bool      `json:"internal"`
	Arguments  table     `json:"arguments"`
	Policy     text.Name `json:"policy,omitempty"`
}

func (a *API) describeExchange(x *topology.Exchange) exchangeInfo {
	return exchangeInfo{
		Name: text.Name(x.Name), VHost: text.Name(x.VHost), Type: x.Type,
		Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal,
		Arguments: jsondoc.FromTable(x.Arguments), Policy: text.Name(a.table.ExchangePolicy(x.VHost, x.Name).Name),
	}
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
	var all []exchangeInfo
	for _, vhost := range a.vhostsOf(r) {
		for _, x := range a.table.Exchanges(vhost.Name) {
			all = append(all, a.describeExchange(x))
		}
	}
	return list(r, all)
}

func (a *API) getExchange(r *request) (answer, error) {
	x := a.namedExchange(r)
	if x == nil {
		return answer{}, errNotFound
	}
	return one(r, a.describeExchange(x))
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
	return stored(existed), a.asClient(r, func(client *broker.Client) error { return client.DeclareExchange(r.ctx, x) })
}

func (a *API) deleteExchange(r *request) (answer, error) {
	x := a.namedExchange(r)
	if x == nil {
		return answer{}, errNotFound
	}
	return noContent, a.asClient(r, func(client *broker.Client) error {
		return client.DeleteExchange(r.ctx, x.Name, r.flag("if-unused"))
	})
}
