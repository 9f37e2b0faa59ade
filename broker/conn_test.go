package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestWhatEndsAConnection(t *testing.T) {
	for words, end := range map[string]func(front){
		"user 'app' is deleted":       func(f front) { f.node.Apply(topology.DeleteUser{Name: "app"}) },
		"access to vhost '/' refused": func(f front) { f.node.Apply(topology.ClearPermission{User: "app", VHost: "/"}) },
		"requeued its deliveries":     func(f front) { f.node.Resign(0) },
		"by an operator":              func(f front) { f.node.Broker.CloseConnections(activity.Selection{User: "app"}, "by an operator") },
		"cannot reach a majority": func(f front) {
			f.node.SetLeased(false)
			time.Sleep(16 * time.Second)
			f.node.SetLeased(true)
		},
	} {
		t.Run(words, func(t *testing.T) {
			onCore(t, func(t *testing.T, f front) {
				f.fill("m")
				app, told := f.user("app"), make(chan struct{}, 10)
				app.conn.Notify(func() { told <- struct{}{} }, nil)
				app.expect(app.subscribe(broker.SubscribeOptions{}), "m")
				end(f)
				<-app.conn.Done()
				<-told
				if err := app.conn.Err(); errs.KindOf(err) != errs.Disconnected || !strings.Contains(err.Error(), words) {
					t.Errorf("it ended with %v", err)
				}
				next := f.another()
				next.expect(next.subscribe(broker.SubscribeOptions{}), "m*")
			})
		})
	}
}

func TestAPrincipalMayBringItsOwnRightsAndExpires(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		identity := auth.Identity{Name: "token", Expires: time.Now().Add(time.Hour)}
		f.must(identity.Scopes.Add("configure:%2F/mine"))
		principal := auth.Vouched(identity)
		guest := f.as(principal)
		guest.declare("mine", nil)
		if _, err := guest.Publish(t.Context(), to("mine", "m")); errs.KindOf(err) != errs.Forbidden {
			t.Errorf("a publish without the right gave %v", err)
		}
		<-guest.conn.Done()
		if late := time.Since(principal.Expires); late < 0 || late > time.Second || !strings.Contains(guest.conn.Err().Error(), "expired") {
			t.Errorf("it ended %v after its expiry, with %v", late, guest.conn.Err())
		}
		if _, err := f.node.Broker.Connect(t.Context(), principal, "/", broker.ConnInfo{}); errs.KindOf(err) != errs.NotAllowed {
			t.Errorf("an expired login gave %v", err)
		}
	})
}

func TestAnyFrontIsListedAndCounted(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.fill("a b")
		s := f.subscribe(broker.SubscribeOptions{Tag: "worker"})
		s.Settle(queue.Ack, f.expect(s, "a b")[0])
		listed := f.node.Broker.Connections()
		if len(listed) != 1 || listed[0].Protocol != "test" || listed[0].User != "guest" {
			t.Fatalf("the connections are %+v", listed)
		}
		if ch := listed[0].Channels[0]; ch.Unacknowledged != 1 || ch.Consumers[0].Tag != "worker" {
			t.Errorf("the channel is %+v", ch)
		}
		f.Close()
		totals := f.node.Broker.Totals()
		want := activity.Traffic{activity.Published: 2, activity.Routed: 2, activity.Delivered: 2, activity.Acknowledged: 1}
		if totals.Traffic != want || totals.Connections() != 1 || totals.Channels() != 0 || totals.Consumers != 0 {
			t.Errorf("once the channel has closed, the totals are %+v", totals)
		}
	})
}

func TestEventsNameWhoActed(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.fill("a b")
		before, ann := len(f.node.Events()), f.user("ann")
		ann.declare("q", nil) // It changes nothing.
		_, err := ann.conn.PurgeQueue(t.Context(), "q")
		f.must(err)
		_, err = ann.conn.DeleteQueue(t.Context(), "q", false, false)
		f.must(err)
		var got []string
		for _, e := range f.node.Events()[before:] {
			got = append(got, fmt.Sprint(e.Kind, " ", e.Actor.User, " ", e.Actor.Protocol, " ", e.VHost, e.Name, " ", e.Count))
		}
		if !slices.Equal(got, []string{"queue.purged ann test /q 2", "queue.deleted ann test /q 0"}) {
			t.Errorf("the events are %+v", got)
		}
	})
}
