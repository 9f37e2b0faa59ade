package routing

import (
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// vhost is a namespace for exchanges and queues.
type vhost struct {
	exchanges       index[string, *exchange]
	queues          index[string, *queue]
	defaultExchange *exchange
}

const reservedPrefix = "amq."

var builtInExchanges = []topology.Exchange{
	{Name: "", Type: directType},
	{Name: "amq.direct", Type: directType},
	{Name: "amq.fanout", Type: fanoutType},
	{Name: "amq.topic", Type: topicType},
	{Name: "amq.headers", Type: headersType},
	{Name: "amq.match", Type: headersType},
	{Name: "amq.rabbitmq.log", Type: topicType, Internal: true},
	{Name: "amq.rabbitmq.trace", Type: topicType, Internal: true},
}

func isBuiltIn(exchange string) bool {
	return exchange == "" || strings.HasPrefix(exchange, reservedPrefix)
}

func newVHost(name string) *vhost {
	v := &vhost{}
	for _, declared := range builtInExchanges {
		declared.VHost, declared.Durable = name, true
		x, err := newExchange(declared)
		if err != nil {
			panic(err)
		}
		v.exchanges.set(x.Name, x)
	}
	v.defaultExchange = v.exchanges.get("")
	return v
}

// HasVHost reports whether the vhost exists.
func (t *Table) HasVHost(name string) bool { return t.state.Load().vhosts[name] != nil }

func (s *state) vhost(name string) (*vhost, error) {
	if v := s.vhosts[name]; v != nil {
		return v, nil
	}
	return nil, amqp.Errorf(amqp.NotFound, "vhost '%s' not found", name)
}
