package migration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestFederationRunsBothWays(t *testing.T) {
	ours, other := pair(t, 1)
	sides := []side{ours.addVHost(), other.addVHost()}
	var channels []*amqp.Channel
	for _, s := range sides {
		channel := s.channel()
		channels = append(channels, channel)
		s.Must(201, "PUT exchanges/{v}/fed.x", `{"type":"topic","durable":true}`)
		for _, queue := range []string{"a", "b", "fed.a", "fed.b"} {
			s.Must(201, "PUT queues/{v}/"+queue, `{"durable":true}`)
		}
		for _, queue := range []string{"a", "b"} {
			s.Check(channel.QueueBind(queue, queue, "fed.x", false, nil))
		}
	}
	for i, s := range sides {
		s.Must(201, "PUT parameters/federation-upstream/{v}/peer", fmt.Sprintf(`{"value":{"uri":%q,"max-hops":2,"reconnect-delay":1}}`, sides[1-i].uri()))
		s.Must(201, "PUT policies/{v}/fed", `{"pattern":"^fed\\.","definition":{"federation-upstream":"peer"}}`)
	}
	for _, s := range sides {
		s.Shows("federation-links/{v}", `[{"status":"running"},{"status":"running"},{"status":"running"}]`)
		s.Shows("exchanges/{v}/fed.x/bindings/source", `[{},{},{},{}]`) // Its own two, and the other's two.
	}
	for i, name := range []string{"a", "b"} {
		up, down := sides[i], sides[1-i]
		up.fill(channels[i], "fed.x", name, 0, 500)
		up.expect(channels[i], name, name, 500)
		d := down.expect(channels[1-i], name, name, 500)
		if trail, _ := d.Headers["x-received-from"].([]any); len(trail) != 1 || trail[0].(amqp.Table)["vhost"] != up.VHost || d.UserId != "" {
			t.Errorf("the last copy came as %+v", d)
		}
		up.fill(channels[i], "", "fed."+name, 0, 500)
		if d := down.expect(channels[1-i], "fed."+name, "fed."+name, 500); d.Headers["x-original-routing-key"] != "fed."+name {
			t.Errorf("the last of the queue came as %+v", d)
		}
	}
	for i, s := range sides {
		for _, queue := range []string{"a", "b"} {
			if d, looped, _ := channels[i].Get(queue, true); looped {
				t.Errorf("a message came round again: %+v", d)
			}
		}
		s.Must(204, "DELETE policies/{v}/fed", "")
		sides[1-i].Shows("queues/{v}?columns=name", `[{"name":"a"},{"name":"b"},{"name":"fed.a"},{"name":"fed.b"}]`)
	}
}

func TestAShovelRunsOnceAndMovesWithItsNode(t *testing.T) {
	ours, other := pair(t, 3)
	here, there := ours.addVHost(), other.addVHost()
	there.Must(201, "PUT queues/{v}/in", `{"durable":true,"arguments":{"x-queue-type":"quorum"}}`)
	there.Must(201, "PUT queues/{v}/out", `{"durable":true}`)
	ask := func(node *testbed.Node, args ...string) string {
		output, err := node.Ask(args...)
		ours.Check(err)
		return output
	}
	value := fmt.Sprintf(`{"src-uri":%q,"src-queue":"in","dest-uri":%[1]q,"dest-queue":"out"}`, there.uri())
	ask(ours.cluster.Node(0), "links", "set", "shovel", "s", value, "--vhost", here.VHost)
	channel := there.channel()
	// runner waits for the shovel to run on a node other than one.
	runner := func(not *testbed.Node) (node *testbed.Node) {
		asked := ours.cluster.Node((not.Index() + 1) % 3)
		ours.Await(func() string {
			listing := strings.Fields(ask(asked, "links"))
			nodes := slices.DeleteFunc(ours.cluster.Nodes(), func(n *testbed.Node) bool { return !slices.Contains(listing, n.Name()) })
			q, err := channel.QueueDeclarePassive("in", true, false, false, false, nil)
			if len(nodes) == 0 || !slices.Contains(listing, "running") || q.Consumers != 1 || err != nil {
				return fmt.Sprint(listing, q, err)
			}
			if node = nodes[0]; node == not {
				return "it is still on " + not.Name()
			}
			return ""
		})
		return node
	}
	spare, err := ours.cluster.NewNode()
	ours.Check(err)
	first := runner(spare)
	there.fill(channel, "", "in", 0, 3000)
	first.Kill()
	second := runner(first)
	ours.Check(first.Start())
	ours.Check(first.AwaitReady())
	ours.Check(first.AwaitReplicas())
	if runner(spare) != second {
		t.Error("the shovel moved back")
	}
	there.fill(channel, "", "in", 3000, 6000)
	ask(second, "drain", second.Name())
	runner(second)
	there.expect(channel, "out", "in", 6000)
	ask(first, "links", "restart", "s", "--vhost", here.VHost)
	ask(first, "links", "delete", "shovel", "s", "--vhost", here.VHost)
	there.Shows("queues/{v}/in", `{"consumers":0,"messages":0}`)
}
