package broker_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	fields "github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

// front uses the core as a protocol's front does. On fake time, synctest.Wait stands for "all has happened".
type front struct {
	*broker.Channel
	t    *testing.T
	node *fakenode.Node
	conn *broker.Conn
}

// onCore runs a story as guest, with a queue named q.
func onCore(t *testing.T, story func(*testing.T, front)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		f := front{t: t, node: n}.as(auth.Of(n.Table.User("guest")))
		f.declare("q", nil)
		story(t, f)
	})
}

func (f front) as(principal *auth.Principal) front {
	f.t.Helper()
	var err error
	f.conn, err = f.node.Broker.Connect(f.t.Context(), principal, "/", broker.ConnInfo{Listing: activity.Connection{Protocol: "test"}})
	f.must(err)
	f.t.Cleanup(func() { f.conn.Close(context.Background()) })
	f.Channel, err = f.conn.OpenChannel(f.t.Context(), 1)
	f.must(err)
	return f
}

func (f front) another() front { return f.as(auth.Of(f.node.Table.User("guest"))) }

// user adds a user who may do anything, and connects as that.
func (f front) user(name string) front {
	f.node.Apply(topology.PutUser{User: topology.User{Name: name}})
	f.permit(name, ".*")
	return f.as(auth.Of(f.node.Table.User(name)))
}

func (f front) permit(user, pattern string) {
	f.node.Apply(topology.SetPermission{Permission: topology.Permission{User: user, VHost: "/", Configure: pattern, Write: pattern, Read: pattern}})
}

func (f front) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f front) declare(name string, arguments fields.Table) {
	f.t.Helper()
	_, err := f.conn.DeclareQueue(f.t.Context(), broker.QueueDeclaration{Name: name, Durable: true, Arguments: arguments})
	f.must(err)
}

func to(key, body string) *message.Message {
	return &message.Message{Key: []byte(key), Body: []byte(body)}
}

// fill publishes each word to q.
func (f front) fill(words string) {
	f.t.Helper()
	for word := range strings.FieldsSeq(words) {
		if outcome, err := f.Publish(f.t.Context(), to("q", word)); err != nil || outcome != queue.Stored {
			f.t.Fatalf("publishing %s gave %v, %v", word, outcome, err)
		}
	}
}

func (f front) subscribe(options broker.SubscribeOptions) *broker.Subscription {
	f.t.Helper()
	s, err := f.Subscribe(f.t.Context(), "q", options)
	f.must(err)
	return s
}

// settleDown outlasts an ack's wait for company, and a tick.
func settleDown() {
	time.Sleep(time.Second)
	synctest.Wait()
}

// expect takes all that waits. A redelivered message has a star.
func (f front) expect(s *broker.Subscription, want string) (ids []broker.DeliveryID) {
	f.t.Helper()
	settleDown()
	deliveries, err := s.Next(f.t.Context(), nil, math.MaxInt, math.MaxInt)
	f.must(err)
	var got []string
	for _, d := range deliveries {
		if got, ids = append(got, string(d.Body)), append(ids, d.ID); d.Redelivered {
			got[len(got)-1] += "*"
		}
	}
	if strings.Join(got, " ") != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
	return ids
}

func (f front) expectReady(want uint64) {
	f.t.Helper()
	settleDown()
	if status, err := f.conn.InspectQueue(f.t.Context(), "q"); err != nil || status.Ready != want {
		f.t.Fatalf("%d messages are ready, want %d: %v", status.Ready, want, err)
	}
}

func (f front) expectEnd(s *broker.Subscription, is func(error) bool) {
	f.t.Helper()
	if deliveries, err := s.Next(f.t.Context(), nil, math.MaxInt, math.MaxInt); len(deliveries) > 0 || !is(err) {
		f.t.Fatalf("the subscription gave %d deliveries and %v", len(deliveries), err)
	}
}

func ofKind(kind errs.Kind) func(error) bool {
	return func(err error) bool { return errs.KindOf(err) == kind }
}
