package amqp10_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	amqp "github.com/Azure/go-amqp"
	rabbit "github.com/rabbitmq/rabbitmq-amqp-go-client/pkg/rabbitmqamqp"

	"github.com/trefoil-mq/trefoil/trefoiltest"
)

// RabbitMQ's own client dials for itself, so this runs on sockets and real time.
func TestRabbitMQsClientManagesPublishesAndConsumesThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster := trefoiltest.StartCluster(t, 3)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dial := func(node int) *rabbit.AmqpConnection {
		conn := must(rabbit.Dial(ctx, cluster.Node(node).URL(), &rabbit.AmqpConnOptions{SASLType: amqp.SASLTypePlain("guest", "guest"), RecoveryConfiguration: &rabbit.RecoveryConfiguration{}}))
		t.Cleanup(func() { _ = conn.Close(context.Background()) }) // Its node may be gone.
		return conn
	}
	m := dial(0).Management()
	const name = "orders / é"
	q := must(m.DeclareQueue(ctx, &rabbit.QuorumQueueSpecification{Name: name, DeliveryLimit: 5}))
	if q.Name() != name || q.Type() != rabbit.Quorum || len(q.Members()) != 3 || q.Leader() == "" || q.Arguments()["x-delivery-limit"] != int64(5) {
		t.Fatalf("declared %+v", q)
	}
	if _, err := m.DeclareQueue(ctx, &rabbit.ClassicQueueSpecification{Name: name}); !errors.Is(err, rabbit.ErrPreconditionFailed) {
		t.Errorf("a conflict gave %v", err)
	}
	if _, err := m.QueueInfo(ctx, "missing"); !errors.Is(err, rabbit.ErrDoesNotExist) {
		t.Errorf("a missing queue gave %v", err)
	}
	must(m.DeclareExchange(ctx, &rabbit.TopicExchangeSpecification{Name: "shop"}))
	location := must(m.Bind(ctx, &rabbit.ExchangeToQueueBindingSpecification{SourceExchange: "shop", DestinationQueue: name, BindingKey: "a b.#"}))

	leader := must(strconv.Atoi(q.Leader()[len("node"):]))
	conn := dial((leader + 1) % 3)
	publisher := must(conn.NewPublisher(ctx, &rabbit.ExchangeAddress{Exchange: "shop", Key: "a b.c"}, nil))
	consumer := must(conn.NewConsumer(ctx, name, nil))
	for n := range 20 {
		if n == 10 {
			cluster.Node(leader).Kill()
		}
		if result := must(publisher.Publish(ctx, rabbit.NewMessage([]byte(strconv.Itoa(n))))); !is[*rabbit.StateAccepted](result.Outcome) {
			t.Fatalf("message %d is %v", n, result.Outcome)
		}
		d := must(consumer.Receive(ctx))
		if string(d.Message().GetData()) != strconv.Itoa(n) || d.Accept(ctx) != nil {
			t.Fatalf("got %q for %d", d.Message().GetData(), n)
		}
	}

	m = conn.Management()
	if err := errors.Join(consumer.Close(ctx), m.Unbind(ctx, location)); err != nil {
		t.Fatal(err)
	}
	if result := must(publisher.Publish(ctx, rabbit.NewMessage(nil))); !is[*rabbit.StateReleased](result.Outcome) {
		t.Errorf("after the unbind a message is %v", result.Outcome)
	}
	must(must(conn.NewPublisher(ctx, &rabbit.QueueAddress{Queue: name}, nil)).Publish(ctx, rabbit.NewMessage(nil)))
	if purged := must(m.PurgeQueue(ctx, name)); purged != 1 {
		t.Errorf("purged %d", purged)
	}
	if err := errors.Join(m.DeleteExchange(ctx, "shop"), m.DeleteQueue(ctx, name), m.DeleteQueue(ctx, name)); err != nil {
		t.Error(err)
	}
}
