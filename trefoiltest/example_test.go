package trefoiltest_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/trefoil-mq/trefoil/trefoiltest"
	"go.uber.org/goleak"
)

// The examples are tests, so that they have a testing.T and run.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestADelayOfAnHourTakesNoHour(t *testing.T) {
	t.Parallel()
	broker := trefoiltest.Start(t)
	channel := connect(t, broker)
	declare(t, channel)
	publish(t, channel, "reminder", amqp.Table{"x-opt-delivery-delay": time.Hour.Milliseconds()})

	broker.Advance(59 * time.Minute)
	expect(t, channel)
	deliveries, err := channel.Consume("orders", "", true, false, false, false, nil)
	must(t, err)
	broker.Advance(time.Minute + time.Millisecond)
	select {
	case <-deliveries:
	case <-time.After(30 * time.Second): // Less than the minute that a timer would have needed.
		t.Error("the message did not come")
	}
}

func TestAConfirmedMessageOutlivesEachNode(t *testing.T) {
	t.Parallel()
	cluster := trefoiltest.StartCluster(t, 3)
	declare(t, connect(t, cluster.Node(0)))
	for i := range 3 {
		publish(t, connect(t, cluster.Node(i)), "order", nil)
		cluster.Node(i).Kill()
		expect(t, connect(t, cluster.Node((i+1)%3)), "order")
		cluster.Node(i).Restart()
	}
}

func TestANodeThatIsCutOffConfirmsNothingUntilItHeals(t *testing.T) {
	t.Parallel()
	cluster := trefoiltest.StartCluster(t, 3)
	alone, majority := connect(t, cluster.Node(0)), connect(t, cluster.Node(1))
	declare(t, alone)

	cluster.Node(0).Cut()
	stranded, err := alone.PublishWithDeferredConfirm("", "orders", false, false, amqp.Publishing{Body: []byte("stranded")})
	must(t, err)
	publish(t, majority, "order", nil)
	expect(t, majority, "order")
	if stranded.Acked() {
		t.Error("a node without a majority confirmed a publish")
	}
	cluster.Node(0).Heal()
	publish(t, connect(t, cluster.Node(0)), "healed", nil)
}

func TestAClusterStartsFromDefinitionsAndRestartsWhole(t *testing.T) {
	t.Parallel()
	cluster := trefoiltest.StartCluster(t, 3, trefoiltest.WithDefinitions([]byte(`{"queues": [{"name": "orders", "vhost": "/", "durable": true}]}`)))
	publish(t, connect(t, cluster.Node(2)), "order", nil)
	url := cluster.Node(0).URL()
	for i := range 3 {
		cluster.Node(i).Kill()
	}
	if _, err := amqp.Dial(url); err == nil {
		t.Error("a killed node took a client")
	}
	for i := range 3 {
		cluster.Node(i).Restart()
	}
	expect(t, connect(t, cluster.Node(0)), "order")

	answer, err := http.Get(cluster.Node(1).HTTPURL() + "/api/queues/%2F/orders")
	must(t, err)
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK || cluster.Node(0).URL() != url {
		t.Errorf("the API gave %s, and the node has moved from %s to %s", answer.Status, url, cluster.Node(0).URL())
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, n *trefoiltest.Node) *amqp.Channel {
	t.Helper()
	connection, err := amqp.Dial(n.URL())
	must(t, err)
	channel, err := connection.Channel()
	must(t, err)
	must(t, channel.Confirm(false))
	return channel
}

func declare(t *testing.T, channel *amqp.Channel) {
	t.Helper()
	_, err := channel.QueueDeclare("orders", true, false, false, false, nil)
	must(t, err)
}

func publish(t *testing.T, channel *amqp.Channel, body string, headers amqp.Table) {
	t.Helper()
	confirm, err := channel.PublishWithDeferredConfirm("", "orders", false, false, amqp.Publishing{Body: []byte(body), Headers: headers, DeliveryMode: amqp.Persistent})
	if must(t, err); !confirm.Wait() {
		t.Fatalf("%s was not confirmed", body)
	}
}

// expect takes all that the queue holds.
func expect(t *testing.T, channel *amqp.Channel, want ...string) {
	t.Helper()
	var got []string
	for d, found, err := channel.Get("orders", true); found || err != nil; d, found, err = channel.Get("orders", true) {
		must(t, err)
		got = append(got, string(d.Body))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the queue held %q, want %q", got, want)
	}
}
