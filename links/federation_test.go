package links_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// federate has the exchange or queue named fed draw from another site.
func (s *site) federate(from *site, more keys) {
	s.T.Helper()
	value := keys{"uri": from.uri()}
	for key, v := range more {
		value[key] = v
	}
	s.Call("PUT policies/{v}/fed", `{"pattern":"^fed$","definition":{"federation-upstream-set":"all"}}`)
	s.set("federation-upstream", from.host[:len("site0")], value)
}

// listen binds the queue named in to the topic exchange named fed.
func (s *site) listen(keys ...string) {
	s.T.Helper()
	s.Check(s.channel.ExchangeDeclare("fed", "topic", true, false, false, false, nil))
	s.declare("in", nil)
	for _, key := range keys {
		s.Check(s.channel.QueueBind("in", key, "fed", false, nil))
	}
	settle()
}

func named(sites []*site) {
	for i, s := range sites {
		s.Must(204, "PUT cluster-name", fmt.Sprintf(`{"name":"c%d"}`, i))
	}
}

func TestAnExchangeCopiesWhatIsBoundDownstream(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		up, down := s[0], s[1]
		named(s)
		down.listen("eu.*")
		down.federate(up, keys{"expires": 3_600_000})
		down.Has("GET federation-links/{v}", "", `[{"type":"exchange","exchange":"fed","upstream_exchange":"fed","upstream":"site0","vhost":"/",
			"node":"node1","status":"running","uri":"amqp://site0:5672"}]`)
		up.Has("GET queues", "", `[{"name":"federation: fed -> c1","durable":true,"arguments":{"x-expires":3600000,"x-internal-purpose":"federation"}}]`)
		up.Has("GET exchanges/{v}/fed", "", `{"type":"topic","durable":true}`)

		up.listen("#")
		up.send("fed", "eu.de", amqp.Publishing{UserId: "guest"})
		up.send("fed", "us.ny", amqp.Publishing{})
		down.fill("fed", "eu.local", 0, 1)
		settle()
		up.Has("GET queues/{v}/in", "", `{"messages":2}`)
		down.Has("POST queues/{v}/in/get", `{"count":9,"ackmode":"ack_requeue_false"}`, `[{"exchange":"fed","routing_key":"eu.de","properties":{"user_id":null,
			"headers":{"x-received-from":[{"uri":"amqp://site0:5672","exchange":"fed","redelivered":false,"cluster-name":"c0","vhost":"/"}]}}},{"payload":"0"}]`)

		down.declare("twin", nil)
		down.Check(down.channel.QueueBind("twin", "eu.*", "fed", false, nil))
		down.Check(down.channel.QueueUnbind("in", "eu.*", "fed", nil))
		up.Check(up.channel.QueueUnbind("in", "#", "fed", nil))
		settle()
		up.Has("GET exchanges/{v}/fed/bindings/source", "", `[{"routing_key":"eu.*","destination":"federation: fed -> c1 A",
			"arguments":{"x-bound-from":[{"cluster-name":"c1","vhost":"/","hops":1}]}}]`)
		down.Must(204, "DELETE queues/{v}/twin", "")
		up.Shows("exchanges/{v}/fed/bindings/source", `[]`)

		down.Must(204, "DELETE policies/{v}/fed", "")
		settle()
		down.Has("GET federation-links", "", `[]`)
		up.Has("GET queues", "", `[{"name":"in"}]`)
		up.Must(404, "GET exchanges/{v}/"+url.PathEscape("federation: fed -> c1 A"), "")
	})
}

func TestTheUpstreamCollectsWhileALinkIsDownOrChanged(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		up, down := s[0], s[1]
		down.listen("kept", "dropped")
		down.federate(up, nil)
		down.lose(up)
		up.fill("fed", "kept", 0, 5)
		down.Check(down.channel.QueueUnbind("in", "dropped", "fed", nil))
		down.listen("new")
		down.Has("GET federation-links/state/down", "", `[{"status":"error","cause":"unreachable"}]`)
		down.mentions("status", "the federation of exchange 'fed' in vhost '/' from upstream 'site0' is down: the source: cannot connect")
		down.federate(up, keys{"prefetch-count": 2, "message-ttl": 600_000, "trust-user-id": true})
		down.reach(up)
		settle()
		down.expect("in", 0, 5)
		up.Has("GET exchanges/{v}/fed/bindings/source", "", `[{"routing_key":"kept"},{"routing_key":"new"}]`)
		down.Has("GET federation-links/{v}/state/down", "", `[]`)

		var links []struct{ ID string }
		down.Read("federation-links", &links)
		down.Must(204, "DELETE federation-links/vhost/{v}/"+links[0].ID+"/node1/restart", "")
		up.send("fed", "new", amqp.Publishing{Body: []byte("5"), UserId: "guest"})
		settle()
		if d := down.expect("in", 5, 6); d[0].UserId != "guest" {
			down.T.Errorf("a trusted user id came as %q", d[0].UserId)
		}

		up.Must(204, "DELETE exchanges/{v}/fed", "")
		up.listen()
		time.Sleep(2 * time.Minute)
		up.fill("fed", "new", 6, 7)
		settle()
		down.expect("in", 6, 7)
	})
}

func TestHopsAreLimitedAndRingsDoNotLoop(t *testing.T) {
	for hops, want := range map[int][3]int{1: {1, 1, 0}, 2: {1, 1, 1}, 9: {1, 1, 1}} {
		t.Run(fmt.Sprint(hops), func(t *testing.T) {
			simulate(t, 3, func(_ *testing.T, s []*site) { // None of them has been named.
				for i, at := range s {
					at.listen("#")
					at.federate(s[(i+2)%3], keys{"max-hops": hops})
				}
				s[0].fill("fed", "k", 0, 1)
				settle()
				for i, at := range s {
					at.expect("in", 0, want[i])
				}
				var bindings []json.RawMessage
				if s[0].Read("exchanges/{v}/fed/bindings/source", &bindings); len(bindings) != min(hops, 2)+1 {
					t.Errorf("the bindings are %s", bindings)
				}
			})
		})
	}
}

func TestABindingTravelsUpAChain(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, s []*site) {
		s[1].listen()
		s[1].federate(s[0], keys{"max-hops": 2})
		s[2].listen("k")
		s[2].federate(s[1], keys{"max-hops": 2})
		s[0].fill("fed", "k", 0, 3)
		settle()
		s[2].expect("in", 0, 3)
	})
}

func TestUnnamedDownstreamsEachGetEverything(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, s []*site) {
		for _, down := range s[1:] {
			down.listen("#")
			down.federate(s[0], nil)
		}
		s[0].fill("fed", "k", 0, 10)
		settle()
		s[1].expect("in", 0, 10)
		s[2].expect("in", 0, 10)

		for _, at := range s[:2] {
			at.Must(204, "PUT cluster-name", `{"name":"same"}`)
		}
		s[1].federate(s[0], keys{"max-hops": 2})
		s[1].mentions("federation-links", "named 'same' like this one")
	})
}

func TestPoliciesChooseUpstreams(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, s []*site) {
		at := s[0]
		at.Must(201, "PUT vhosts/other", "")
		at.listen("#")
		at.set("federation-upstream", "eu", keys{"uri": "amqp:///other", "resource-cleanup-mode": "never"})
		at.set("federation-upstream", "us", keys{"uri": "amqp:///other", "exchange": "theirs"})
		at.set("federation-upstream-set", "twice", []keys{{"upstream": "us", "exchange": "amq.topic"}, {"upstream": "us"}, {"upstream": "absent"}})
		for _, c := range [][2]string{
			{`"federation-upstream":"eu"`, `[{"upstream":"eu","upstream_exchange":"fed","status":"running"}]`},
			{`"federation-upstream-pattern":"^u"`, `[{"upstream":"us","upstream_exchange":"theirs","status":"running"}]`},
			{`"federation-upstream-set":"twice"`, `[{"upstream":"us","status":"running"},{"upstream":"us","status":"running"}]`},
		} {
			at.Call("PUT policies/{v}/fed", `{"pattern":"^fed$","definition":{`+c[0]+`}}`)
			at.Shows("federation-links", c[1])
		}
		at.Must(200, "POST exchanges/other/amq.topic/publish", `{"routing_key":"k","payload":"0"}`)
		settle()
		at.expect("in", 0, 1)
		at.Must(204, "DELETE parameters/federation-upstream/{v}/us", "")
		settle()
		at.Has("GET queues/other", "", `[{"consumers":0}]`) // The one that was to be kept.
	})
}

func (s *site) consume(queue string, prefetch int) <-chan amqp.Delivery {
	_, channel := s.Connect()
	s.Check(channel.Qos(prefetch, 0, false))
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	s.Check(err)
	return deliveries
}

func TestAQueueDrawsOnlyWhatItsConsumersWant(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s []*site) {
		up, down := s[0], s[1]
		down.declare("fed", amqp.Table{"x-max-priority": 3})
		down.declare("other", nil)
		down.federate(up, keys{"prefetch-count": 5})
		down.Has("GET federation-links", "", `[{"type":"queue","queue":"fed","upstream_queue":"fed","consumer_tag":"federation-link-site0","status":"running"}]`)
		up.Check(up.channel.QueueBind("fed", "k", "amq.direct", false, nil))
		up.send("amq.direct", "k", amqp.Publishing{Body: []byte("first"), Headers: amqp.Table{"CC": []any{"other"}}})
		settle()
		up.Has("GET queues/{v}/fed", "", `{"messages":1,"consumers":0,"arguments":{"x-max-priority":3}}`)

		deliveries := down.consume("fed", 1)
		d := <-deliveries
		hop := d.Headers["x-received-from"].([]any)[0].(amqp.Table)
		if got := fmt.Sprint(d.Headers["x-original-exchange"], d.Headers["x-original-routing-key"], d.Headers["x-original-cc"], hop); got !=
			"amq.directk[other] map[queue:fed redelivered:false uri:amqp://site0:5672 visit-count:1]" {
			t.Error("the headers are", got)
		}
		down.expect("other", 0, 0)

		settle()
		up.fill("", "fed", 0, 20)
		settle()
		up.Has("GET queues/{v}/fed", "", `{"messages":20,"consumers":0}`)
		for n := range 20 {
			down.Check(d.Ack(false))
			if d = <-deliveries; string(d.Body) != fmt.Sprint(n) {
				t.Fatalf("got %s, want %d", d.Body, n)
			}
		}
		down.Check(d.Ack(false))

		local := up.consume("fed", 10)
		settle()
		up.fill("", "fed", 0, 10)
		for range 10 {
			<-local
		}
		down.Has("GET federation-links", "", `[{"forwarded":21}]`)
	})
}

func TestQueuesThatAreEachOthersUpstreamPassNothingToAndFro(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		for i, at := range s {
			at.declare("fed", nil)
			at.federate(s[1-i], nil)
		}
		deliveries := s[1].consume("fed", 1)
		settle()
		s[1].Has("GET queues/{v}/fed", "", `{"consumers":1}`)
		s[0].fill("", "fed", 0, 3)
		<-deliveries
		time.Sleep(time.Minute)
		s[0].Has("GET federation-links", "", `[{"forwarded":0}]`)
	})
}
