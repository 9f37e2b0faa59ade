package broker_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// plainTokens vouches for "ey.NAME.SCOPES" for an hour. The real checks are tested in package oauth.
type plainTokens struct{}

func (plainTokens) Identify(_ context.Context, _, token string) (auth.Identity, error) {
	parts := strings.Split(token, ".")
	identity := auth.Identity{Name: parts[1], Expires: time.Now().Add(time.Hour)}
	for text := range strings.FieldsSeq(parts[2]) {
		if err := identity.Scopes.Add(text); err != nil {
			return identity, err
		}
	}
	return identity, nil
}

func withTokens(t *testing.T, story func(t *testing.T, guest operator.Operator, as func(token string) operator.Operator)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		guest := operator.Guest(t, n.Door)
		story(t, guest, func(token string) operator.Operator {
			user := guest
			user.User, user.Password = "ignored", token
			return user
		})
	}, func(c *broker.Config) { c.Providers.Tokens = plainTokens{} })
}

func TestARenewedTokenKeepsDeliveriesGoingAndAnExpiredOneStopsThem(t *testing.T) {
	withTokens(t, func(t *testing.T, guest operator.Operator, as func(string) operator.Operator) {
		guest.Must(201, "PUT queues/%2F/q", "")
		_, publisher := guest.Connect()
		connection, channel := as("ey.ann.read:*/q").Connect()
		closed := connection.NotifyClose(make(chan *amqp.Error, 1))
		deliveries, err := channel.Consume("q", "", true, false, false, false, nil)
		guest.Check(err)
		time.Sleep(50 * time.Minute)
		guest.Check(connection.UpdateSecret("ey.ann.read:*/q configure:*/new", ""))
		time.Sleep(50 * time.Minute)
		_, err = channel.QueueDeclare("new", true, false, false, false, nil)
		guest.Check(err)
		guest.Publish(publisher, "q", 1)
		<-deliveries
		time.Sleep(10 * time.Minute)
		guest.Publish(publisher, "q", 1)
		if _, more := <-deliveries; more || !strings.Contains((<-closed).Reason, "expired") {
			t.Error("a delivery came after the token had expired")
		}
		guest.Shows("queues/%2F/q", `{"messages_ready": 1}`)

		for _, token := range []string{"ey.bob.read:*/q", "ey.ann.nonsense"} {
			connection, _ = as("ey.ann.read:*/q").Connect()
			if refusal, ok := errors.AsType[*amqp.Error](connection.UpdateSecret(token, "")); !ok || refusal.Code != amqp.NotAllowed {
				t.Errorf("a renewal with %s gave %v", token, refusal)
			}
		}
		connection, channel = as("ey.ann.read:*/q").Connect()
		_, err = channel.Consume("q", "", false, false, false, false, nil)
		guest.Check(err)
		guest.Check(connection.UpdateSecret("ey.ann.read:*/other", ""))
		guest.Shows("queues/%2F/q", `{"consumers": 0}`)
	})
}

func TestScopesBindTheAPIAndDeadLettersToo(t *testing.T) {
	withTokens(t, func(_ *testing.T, guest operator.Operator, as func(string) operator.Operator) {
		as("ey.guest.tag:management read:*/*").Must(401, "GET whoami", "")
		ann := as("ey.ann.tag:policymaker configure:%2F/ann* read:%2F/ann* write:%2F/amq%2Edefault write:%2F/topics/mine*")
		ann.Has("GET whoami", "", `{"name": "ann", "tags": ["policymaker"], "is_internal_user": false}`)
		guest.Must(201, "PUT vhosts/other", "")
		guest.Must(201, "PUT exchanges/%2F/topics", `{"type": "topic"}`)
		guest.Must(201, "PUT queues/%2F/all", "")
		guest.Must(201, "POST bindings/%2F/e/topics/q/all", `{"routing_key": "#"}`)
		ann.Has("GET vhosts", "", `[{"name": "/"}]`)
		ann.Refused(401, "configure access", "POST queues/%2F/all/pause", "")
		ann.Refused(401, "outlives", "PUT parameters/shovel/%2F/s", `{"value": {"src-uri": "amqp://", "src-queue": "all", "dest-uri": "amqp://"}}`)
		ann.Has("POST exchanges/%2F/topics/publish", `{"routing_key": "mine.1", "payload": ""}`, `{"routed": true}`)
		ann.Refused(401, "topic 'theirs'", "POST exchanges/%2F/topics/publish", `{"routing_key": "theirs", "payload": ""}`)
		as("ey.bob.tag:management write:*/*").Refused(401, "topic 'k'", "POST exchanges/%2F/topics/publish", `{"routing_key": "k", "payload": ""}`)

		// Its own name is the key of this queue's dead letters, and no scope gives that key.
		ann.Must(201, "PUT queues/%2F/ann-detour", `{"arguments": {"x-dead-letter-exchange": "topics", "x-message-ttl": 0}}`)
		for _, who := range []operator.Operator{ann, guest} {
			who.Must(200, "POST exchanges/%2F/amq.default/publish", `{"routing_key": "ann-detour", "payload": ""}`)
		}
		guest.Shows("queues/%2F/ann-detour", `{"messages_parked": 2}`)
		ann.Must(201, "PUT queues/%2F/ann-fair", `{"arguments": {"x-dead-letter-exchange": "topics", "x-dead-letter-routing-key": "mine.2", "x-message-ttl": 0}}`)
		ann.Must(200, "POST exchanges/%2F/amq.default/publish", `{"routing_key": "ann-fair", "payload": ""}`)
		guest.Shows("queues/%2F/all", `{"messages": 2}`)
	})
}
