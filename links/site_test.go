package links_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// password is in every URI that leads to another site, and must be in no status, log or metric.
const password = "s3cret"

// A site is a cluster of one on fake time, with guest connected to it.
type site struct {
	operator.Operator
	node    *fakenode.Node
	channel *amqp.Channel
	host    string
}

// simulate runs a story on so many sites, each of which can dial the others.
func simulate(t *testing.T, count int, story func(*testing.T, []*site)) {
	fakenode.Run(t, func(t *testing.T, first *fakenode.Node) {
		var sites []*site
		for i, node := 0, first; i < count; i++ {
			if i > 0 {
				node = fakenode.Start(t)
			}
			s := &site{Operator: operator.Guest(t, node.Door), node: node, host: fmt.Sprintf("site%d:5672", i)}
			s.Must(201, "PUT users/link", `{"password":"`+password+`","tags":"impersonator"}`)
			s.Must(201, "PUT permissions/{v}/link", `{"configure":".*","write":".*","read":".*"}`)
			_, s.channel = s.Connect()
			s.Check(s.channel.Confirm(false))
			sites = append(sites, s)
		}
		for _, from := range sites {
			for _, to := range sites {
				from.reach(to)
			}
		}
		story(t, sites)
		for _, s := range sites {
			s.keepsSecrets()
		}
	})
}

func (s *site) uri() string    { return "amqp://link:" + password + "@" + s.host }
func (s *site) reach(to *site) { s.node.Network.Connect(to.host, to.node) }
func (s *site) lose(to *site)  { s.node.Network.Cut(to.host) }

func (s *site) keepsSecrets() {
	s.T.Helper()
	shown := s.node.Log() + fmt.Sprint(s.node.Events())
	for _, path := range []string{"shovels", "federation-links", "status", "connections", "/metrics"} {
		shown += s.Call("GET "+path, "").Body
	}
	if strings.Contains(shown, password) {
		s.T.Errorf("the password is in:\n%s", shown)
	}
}

type keys map[string]any

func (s *site) set(component, name string, value any) {
	s.T.Helper()
	body, err := json.Marshal(keys{"value": value})
	s.Check(err)
	if r := s.Call("PUT parameters/"+component+"/{v}/"+name, string(body)); r.Status >= 300 {
		s.T.Fatalf("%s %s gave %d: %s", component, name, r.Status, r.Body)
	}
	settle()
}

// settle lets links do all that they would, back-off included.
func settle() {
	time.Sleep(6 * time.Second)
	synctest.Wait()
}

func (s *site) declare(queue string, arguments amqp.Table) {
	s.T.Helper()
	_, err := s.channel.QueueDeclare(queue, true, false, false, false, arguments)
	s.Check(err)
}

func (s *site) send(exchange, key string, m amqp.Publishing) {
	s.T.Helper()
	confirm, err := s.channel.PublishWithDeferredConfirm(exchange, key, false, false, m)
	if s.Check(err); !confirm.Wait() {
		s.T.Fatal("a publish was not confirmed")
	}
}

// fill publishes the numbers from first up to end as bodies.
func (s *site) fill(exchange, key string, first, end int) {
	s.T.Helper()
	for n := first; n < end; n++ {
		s.send(exchange, key, amqp.Publishing{Body: []byte(strconv.Itoa(n))})
	}
}

func (s *site) takeAll(queue string) (all []amqp.Delivery) {
	s.T.Helper()
	for {
		d, ok, err := s.channel.Get(queue, true)
		if s.Check(err); !ok {
			return all
		}
		all = append(all, d)
	}
}

// expect empties a queue, which must have had just these numbers, in order.
func (s *site) expect(queue string, first, end int) []amqp.Delivery {
	s.T.Helper()
	var got, want []string
	all := s.takeAll(queue)
	for _, d := range all {
		got = append(got, string(d.Body))
	}
	for n := first; n < end; n++ {
		want = append(want, strconv.Itoa(n))
	}
	if !slices.Equal(got, want) {
		s.T.Fatalf("%s had %q, want %d up to %d", queue, got, first, end)
	}
	return all
}

func (s *site) mentions(path string, texts ...string) {
	s.T.Helper()
	body := s.Must(200, "GET "+path, "").Body
	for _, text := range texts {
		if !strings.Contains(body, text) {
			s.T.Errorf("%s does not mention %s: %s", path, text, body)
		}
	}
}
