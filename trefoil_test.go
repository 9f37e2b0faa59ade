package trefoil_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/trefoil-mq/trefoil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, config trefoil.Config) *trefoil.Node {
	t.Helper()
	n, err := trefoil.Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

func Example() {
	dir, _ := os.MkdirTemp("", "trefoil")
	defer os.RemoveAll(dir)

	broker, err := trefoil.Start(context.Background(), trefoil.Config{DataDir: dir, AMQP: "127.0.0.1:0"})
	if err != nil {
		panic(err)
	}
	defer broker.Close()

	connection, err := amqp.Dial("amqp://guest:guest@" + broker.AMQPAddr())
	if err != nil {
		panic(err)
	}
	defer connection.Close()
	channel, _ := connection.Channel()
	queue, _ := channel.QueueDeclare("greetings", true, false, false, false, nil)
	_ = channel.Publish("", queue.Name, false, false, amqp.Publishing{Body: []byte("hello")})
	delivery, _, _ := channel.Get(queue.Name, true)
	fmt.Println(string(delivery.Body))
	// Output: hello
}

func TestDataUsersAndDefinitionsOutlastTheNode(t *testing.T) {
	config := trefoil.Config{
		DataDir: t.TempDir(), AMQP: "127.0.0.1:0", User: "app", Password: "secret",
		Definitions: []byte(`{"queues": [{"name": "q", "vhost": "/", "durable": true}]}`),
	}
	for want := range 2 {
		n := start(t, config)
		connection, err := amqp.Dial("amqp://app:secret@" + n.AMQPAddr())
		if err != nil {
			t.Fatal(err)
		}
		channel, _ := connection.Channel()
		if q, err := channel.QueueDeclarePassive("q", true, false, false, false, nil); err != nil || q.Messages != want {
			t.Fatalf("start %d found %d messages: %v", want, q.Messages, err)
		}
		if err := errors.Join(channel.Publish("", "q", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}), connection.Close(), n.Close()); err != nil {
			t.Fatal(err)
		}
		<-n.Done()
	}
}

func TestOnlyWhatIsAskedForIsServedAndTheProcessIsLeftAlone(t *testing.T) {
	percent, limit := debug.SetGCPercent(77), debug.SetMemoryLimit(-1)
	n := start(t, trefoil.Config{DataDir: t.TempDir(), Metrics: "127.0.0.1:0"})
	if n.AMQPAddr() != "" || n.HTTPAddr() != "" || n.MetricsAddr() == "" {
		t.Errorf("it serves %q, %q and %q", n.AMQPAddr(), n.HTTPAddr(), n.MetricsAddr())
	}
	if debug.SetGCPercent(percent) != 77 || debug.SetMemoryLimit(-1) != limit {
		t.Error("the collector was changed")
	}
	if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, "/debug/pprof/", nil)); pattern != "" {
		t.Error("the program's own mux now serves profiles")
	}
}

func TestErrorsNameFields(t *testing.T) {
	used := t.TempDir()
	running := start(t, trefoil.Config{DataDir: used, AMQP: "127.0.0.1:0"})
	for field, config := range map[string]trefoil.Config{
		"AMQP":        {AMQP: running.AMQPAddr()},
		"HTTP":        {HTTP: "nonsense"},
		"RPC":         {RPC: running.AMQPAddr()},
		"Gossip":      {Gossip: running.AMQPAddr()},
		"Secret":      {RPC: "0.0.0.0:0"},
		"Join":        {Join: []string{"no-port"}},
		"Expect":      {Expect: -1},
		"Password":    {User: "app"},
		"Definitions": {Definitions: []byte("{")},
		"DataDir":     {DataDir: used},
	} {
		config.DataDir = cmp.Or(config.DataDir, t.TempDir())
		if _, err := trefoil.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "Config."+field) || strings.Contains(err.Error(), " --") {
			t.Errorf("a bad %s gave %v", field, err)
		}
	}
}

func TestAStartThatFindsNoClusterEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := trefoil.Start(ctx, trefoil.Config{DataDir: t.TempDir(), Expect: 3}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
