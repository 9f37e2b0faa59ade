package routing

import (
	"bytes"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// fixture is a table whose methods fail the test instead of returning errors.
type fixture struct {
	*Table
	t testing.TB
}

func newFixture(t testing.TB) fixture { return fixture{NewTable(), t} }

func (f fixture) apply(changes ...topology.Change) (last topology.Result) {
	for _, change := range changes {
		var err error
		if last, err = f.Apply(change); err != nil {
			f.t.Helper()
			f.t.Fatalf("%#v: %v", change, err)
		}
	}
	return last
}

func (f fixture) queues(names ...string) {
	for _, name := range names {
		f.apply(declareQueue(name))
	}
}

func (f fixture) begin(node ids.Node) ids.Sender {
	return ids.Sender{Node: node, Incarnation: ids.Incarnation(f.apply(topology.BeginIncarnation{Node: node}).Version)}
}

func (f fixture) export() []byte {
	var b bytes.Buffer
	if _, err := f.Export(&b); err != nil {
		f.t.Fatal(err)
	}
	return b.Bytes()
}

func (f fixture) route(m *topology.Routable) (names []string) {
	queues, _ := f.Route("/", m, nil)
	for _, q := range queues {
		names = append(names, q.Name)
	}
	return names
}

// expect takes the queues in the order of their declaration.
func (f fixture) expect(m *topology.Routable, want ...string) {
	f.t.Helper()
	if got := f.route(m); !slices.Equal(got, want) {
		f.t.Errorf("%q to exchange %q reached %q, want %q", m.Key, m.Exchange, got, want)
	}
}

func message(exchange, key string, cc ...string) *topology.Routable {
	return &topology.Routable{Exchange: []byte(exchange), Key: []byte(key), ExtraKeys: cc}
}

func withHeaders(exchange string, headers amqp.Table) *topology.Routable {
	m := message(exchange, "")
	m.Properties = &amqp.Properties{Flags: amqp.FlagHeaders, Headers: amqp.AppendTable(nil, headers)[4:]}
	return m
}

func declareQueue(name string) topology.DeclareQueue {
	return topology.DeclareQueue{VHost: "/", Name: name, Durable: true, Nodes: []ids.Node{1, 2, 3}}
}

func declareExclusive(name string, owner topology.Owner) topology.DeclareQueue {
	return topology.DeclareQueue{VHost: "/", Name: name, Owner: owner, Connection: owner, Nodes: []ids.Node{owner.Sender.Node}}
}

func declareExchange(name, kind string, arguments amqp.Table) topology.DeclareExchange {
	return topology.DeclareExchange{Exchange: topology.Exchange{VHost: "/", Name: name, Type: kind, Durable: true, Arguments: arguments}}
}

func declareAutoDelete(name string) topology.DeclareExchange {
	c := declareExchange(name, "fanout", nil)
	c.Exchange.AutoDelete = true
	return c
}

func bind(source, key, queue string) topology.Bind {
	return topology.Bind{Binding: topology.Binding{VHost: "/", Source: source, Key: key, Destination: queue}}
}

func bindWith(source string, arguments amqp.Table, queue string) topology.Bind {
	c := bind(source, "", queue)
	c.Binding.Arguments = arguments
	return c
}

func bindExchange(source, key, destination string) topology.Bind {
	c := bind(source, key, destination)
	c.Binding.ToExchange = true
	return c
}
