package routing

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

var (
	aShovel = topology.SetParameter{Parameter: topology.Parameter{VHost: "/", Component: topology.ShovelComponent, Name: "s", Value: "{}", Author: "guest"}}
	aRelay  = declareExchange("relay", topology.FederationExchangeType, amqp.Table{"x-max-hops": 2, "x-downstream-name": "there", "x-downstream-vhost": "/"})
)

func TestLinksNeedTheSecondLevel(t *testing.T) {
	f := newFixture(t)
	for _, change := range []topology.Change{aShovel, aRelay, putPolicy("p", "", 0, amqp.Table{"federation-upstream": "u"}), topology.ClaimLinks{}} {
		if _, err := f.Apply(change); err == nil {
			t.Errorf("the first level took a %T, which the first release cannot apply", change)
		}
	}
}

func TestAClaimIsOneIncarnationsUntilThatEnds(t *testing.T) {
	f := newFixture(t)
	f.apply(topology.RaiseFormat{Level: format.Second}, aShovel)
	a, b := f.begin(1), f.begin(2)
	expect := func(want ...topology.Claim) {
		t.Helper()
		copied := newFixture(t)
		if err := copied.Import(bytes.NewReader(f.export())); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(f.Claims(), want) || !reflect.DeepEqual(copied.Claims(), want) || !reflect.DeepEqual(copied.Parameters("/"), f.Parameters("/")) {
			t.Errorf("the claims are %v, and %v in a copy, want %v", f.Claims(), copied.Claims(), want)
		}
	}
	f.apply(topology.ClaimLinks{Holder: a, Claim: []ids.Link{7}}, topology.ClaimLinks{Holder: b, Claim: []ids.Link{7, 8}, Release: []ids.Link{7}})
	expect(topology.Claim{Link: 7, Holder: a}, topology.Claim{Link: 8, Holder: b})
	f.apply(topology.EndIncarnation{Sender: a}, topology.ClaimLinks{Holder: a, Claim: []ids.Link{9}})
	expect(topology.Claim{Link: 8, Holder: b})
	f.begin(2)
	expect()
}

func TestARelayStopsMessagesThatHaveTravelledEnough(t *testing.T) {
	f := newFixture(t)
	f.apply(topology.RaiseFormat{Level: format.Second}, aRelay, declareQueue("q"), bind("relay", "", "q"))
	from := func(trail ...any) *topology.Routable {
		return withHeaders("relay", amqp.Table{topology.ReceivedFromHeader: trail})
	}
	hop := func(cluster, vhost string) amqp.Table { return amqp.Table{"cluster-name": cluster, "vhost": vhost} }
	f.expect(message("relay", "k"), "q")
	f.expect(from(hop("there", "other")), "q")
	f.expect(from("no table"), "q")
	f.expect(from(hop("there", "/")))
	f.expect(from(hop("a", "/"), hop("b", "/")))
}
