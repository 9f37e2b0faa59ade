package migration

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

func (s side) streams() *stream.Environment {
	env, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(fmt.Sprintf("rabbitmq-stream://%s@%s/%s", s.login(), s.Door.Protocols["stream"], s.VHost)))
	s.Check(err)
	s.T.Cleanup(func() { _ = env.Close() })
	return env
}

// offsets returns that of each message of a stream, by its id.
func (s side) offsets(name string, count int) map[string]any {
	channel, found := s.channel(), map[string]any{}
	s.Check(channel.Qos(count, 0, false))
	deliveries, err := channel.Consume(name, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	s.Check(err)
	for range count {
		d := <-deliveries
		found[d.MessageId] = d.Headers["x-stream-offset"]
	}
	return found
}

func TestAStreamIsCopiedWithItsOffsets(t *testing.T) {
	ours, other := pair(t, 1)
	there := other.addVHost()
	here, channel := ours.in(there.VHost), there.channel()
	there.Must(201, "PUT queues/{v}/log", `{"durable":true,"arguments":{"x-queue-type":"stream","x-max-age":"7D"}}`)
	there.Must(201, "PUT queues/{v}/empty", `{"durable":true,"arguments":{"x-queue-type":"stream"}}`)
	env := there.streams()
	for _, end := range []int{1000, 2000} { // The second run brings only what is new.
		there.fill(channel, "", "log", end-1000, end)
		there.Check(env.StoreOffset("app", "log", int64(end-500)))
		stored, err := env.QueryOffset("app", "log")
		there.Check(err)
		ours.migrate("", "--from", other.api(), "--vhost", there.VHost, "--yes").ends(true, " 1,000 0 ", "Streams were copied")
		copied, err := here.streams().QueryOffset("app", "log")
		if want, got := fmt.Sprint(there.offsets("log", end)), fmt.Sprint(here.offsets("log", end)); err != nil || copied != stored || got != want {
			t.Fatalf("the stored offset is %d (%v), want %d; or the offsets differ:\n%.200s\n%.200s", copied, err, stored, got, want)
		}
		here.Shows("queues/{v}/log", fmt.Sprintf(`{"messages":%d,"arguments":{"x-max-age":"7D"}}`, end))
	}
	ours.migrate("", "--to", other.api(), "--vhost", there.VHost, "--yes").ends(false, "whose offsets RabbitMQ cannot be given")
}
