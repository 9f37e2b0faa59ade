package streams

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// patience bounds every wait. It is long because tests share their machine.
const patience = time.Minute

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func receive[T any](from <-chan T) T {
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		panic("nothing came")
	}
}

func environment(t *testing.T, node *testbed.Node) *stream.Environment {
	env := must(stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri("rabbitmq-stream://guest:guest@" + node.Address(testbed.Stream)).SetReadBuffer(0).SetWriteBuffer(0)))
	t.Cleanup(func() { _ = env.Close() })
	return env
}

type producer struct {
	*stream.Producer
	confirms stream.ChannelPublishConfirm
}

func produce(env *stream.Environment, name string, options *stream.ProducerOptions) producer {
	p := must(env.NewProducer(name, options))
	return producer{p, p.NotifyPublishConfirmation()}
}

func (p producer) send(bodies ...string) {
	for _, body := range bodies {
		check(p.Send(amqp.NewMessage([]byte(body))))
	}
	for left := len(bodies); left > 0; {
		for _, status := range receive(p.confirms) {
			check(status.GetError())
			left--
		}
	}
}

func consume(env *stream.Environment, name string, options *stream.ConsumerOptions) (*stream.Consumer, chan string) {
	lines := make(chan string, 1000)
	return must(env.NewConsumer(name, func(c stream.ConsumerContext, m *amqp.Message) {
		lines <- fmt.Sprint(c.Consumer.GetOffset(), ":", string(m.GetData()))
	}, options.SetOffset(stream.OffsetSpecification{}.First()).SetCRCCheck(true))), lines
}

func expect(t *testing.T, who string, next func() string, bodies []string) {
	t.Helper()
	for offset, body := range bodies {
		if got, want := next(), fmt.Sprint(offset, ":", body); got != want {
			t.Fatalf("%s read %q, want %q", who, got, want)
		}
	}
}

func TestEachClientReadsWhatTheOthersWrote(t *testing.T) {
	cluster := must(testbed.Start(3))
	t.Cleanup(cluster.Close)
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	env, bodies := environment(t, cluster.Node(0)), []string{}
	check(env.DeclareStream("log", stream.NewStreamOptions().SetMaxAge(time.Hour).SetMaxLengthBytes(stream.ByteCapacity{}.GB(1))))
	metadata := must(env.StreamMetaData("log"))
	leader := slices.IndexFunc(cluster.Nodes(), func(n *testbed.Node) bool {
		return n.Address(testbed.Stream) == metadata.Leader.Host+":"+metadata.Leader.Port
	})
	if leader < 0 || len(metadata.Replicas) != 2 {
		t.Fatalf("the metadata is %v", metadata)
	}
	next := func(kind string) []string {
		bodies = append(bodies, kind+"-1", kind+"-2")
		return bodies[len(bodies)-2:]
	}

	named := produce(env, "log", stream.NewProducerOptions().SetProducerName("named"))
	named.send(next("plain")...)
	sequence := must(named.GetLastPublishingId())
	var compression stream.Compression
	for _, c := range []stream.Compression{compression.None(), compression.Gzip(), compression.Snappy(), compression.Lz4(), compression.Zstd()} {
		produce(env, "log", stream.NewProducerOptions().SetSubEntrySize(10).SetCompression(c)).send(next(c.String())...)
	}
	produce(env, "log", stream.NewProducerOptions().SetFilter(stream.NewProducerFilter(func(message.StreamMessage) string { return "picked" }))).send(next("picked")...)

	survivor := cluster.Node((leader + 1) % 3)
	channel := must(must(amqp091.Dial(survivor.URL())).Channel())
	check(channel.Confirm(false))
	publish091 := func(kind string) {
		for _, body := range next(kind) {
			if !must(channel.PublishWithDeferredConfirm("", "log", true, false, amqp091.Publishing{Headers: amqp091.Table{"n": 1}, Body: []byte(body)})).Wait() {
				t.Fatal("a publish was nacked")
			}
		}
	}
	publish091("0-9-1")
	session := must(must(amqp10.Dial(ctx, survivor.URL(), nil)).NewSession(ctx, nil))
	sender := must(session.NewSender(ctx, "/queues/log", nil))
	for _, body := range next("1.0") {
		check(sender.Send(ctx, amqp10.NewMessage([]byte(body)), nil))
	}

	check(channel.Qos(1000, 0, false))
	deliveries := must(channel.Consume("log", "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"}))
	receiver := must(session.NewReceiver(ctx, "/queues/log", &amqp10.ReceiverOptions{Credit: 1000, Filters: []amqp10.LinkFilter{amqp10.NewLinkFilter("rabbitmq:stream-offset-spec", 0, "first")}}))
	reader, lines := consume(env, "log", stream.NewConsumerOptions().SetConsumerName("app"))
	expect(t, "the stream client", func() string { return receive(lines) }, bodies)
	check(reader.StoreCustomOffset(3))
	if must(reader.QueryOffset()) != 3 {
		t.Error("the offset was not stored")
	}
	_, picked := consume(env, "log", stream.NewConsumerOptions().SetFilter(stream.NewConsumerFilter([]string{"picked"}, false, func(*amqp.Message) bool { return true })))
	if got := receive(picked); !strings.HasSuffix(got, ":picked-1") {
		t.Errorf("a filter gave %q", got)
	}

	// The readers of AMQP go on through the loss of the leader.
	cluster.Node(leader).Kill()
	publish091("later")
	expect(t, "amqp091-go", func() string {
		d := receive(deliveries)
		return fmt.Sprint(d.Headers["x-stream-offset"], ":", string(d.Body))
	}, bodies)
	expect(t, "go-amqp", func() string {
		m := must(receiver.Receive(ctx, nil))
		return fmt.Sprint(m.Annotations["x-stream-offset"], ":", string(m.GetData()))
	}, bodies)

	// A backup keeps the offsets, and what is stored under names.
	file := filepath.Join(t.TempDir(), "backup")
	must(survivor.Ask("backup", file))
	if said := must(survivor.Ask("restore", file, "--vhost", "/", "--queue", "log", "--as-queue", "copy")); !strings.Contains(said, fmt.Sprint("Messages: ", len(bodies))) {
		t.Errorf("restore said %q", said)
	}
	env = environment(t, survivor)
	for _, name := range []string{"log", "copy"} {
		_, lines = consume(env, name, stream.NewConsumerOptions())
		expect(t, "the reader of "+name, func() string { return receive(lines) }, bodies)
		if must(env.QueryOffset("app", name)) != 3 || must(env.QuerySequence("named", name)) != sequence {
			t.Errorf("%s has lost its stored offset or its sequence", name)
		}
	}
	if shown := must(survivor.Ask("queues", "show", "copy")) + must(survivor.Ask("browse", "copy", "--from", "1", "--count", "1")); !strings.Contains(shown, "LAG") || !strings.Contains(shown, "offset 1") {
		t.Errorf("the command line shows:\n%s", shown)
	}
}
