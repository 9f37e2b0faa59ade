package conformance

import (
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

func text(body string) amqp.Publishing { return amqp.Publishing{Body: []byte(body)} }

func withHeaders(body string, headers amqp.Table) amqp.Publishing {
	return amqp.Publishing{Headers: headers, Body: []byte(body)}
}

func withPriority(body string, priority uint8) amqp.Publishing {
	return amqp.Publishing{Priority: priority, Body: []byte(body)}
}

func expiring(body, milliseconds string) amqp.Publishing {
	return amqp.Publishing{Expiration: milliseconds, Body: []byte(body)}
}

// numbered returns the bodies "0", "1", ... up to n-1.
func numbered(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	return bodies
}

func bodiesOf(deliveries []amqp.Delivery) []string {
	var bodies []string
	for _, d := range deliveries {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// publish publishes msg and waits for its positive confirm.
func (f *fixture) publish(exchange, key string, msg amqp.Publishing) {
	f.Helper()
	f.equal("publish confirmed", f.admin.publishConfirmed(exchange, key, false, msg), true)
}

// publishKeys publishes one message per routing key, with the key as its body.
func (f *fixture) publishKeys(exchange string, keys ...string) {
	f.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, key := range keys {
		confirm, err := f.admin.PublishWithDeferredConfirm(exchange, key, false, false, text(key))
		f.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		f.equal("publish confirmed", f.admin.acked(confirm), true)
	}
}

// fill puts the bodies in queue, in order, and waits for their confirms.
func (f *fixture) fill(queue string, bodies ...string) {
	f.Helper()
	f.admin.fill(queue, bodies...)
}

// depth returns the number of ready messages in queue.
func (f *fixture) depth(queue string) int {
	f.Helper()
	q, err := f.admin.inspect(queue)
	f.must(err)
	return q.Messages
}

func (f *fixture) expectDepth(queue string, want int) {
	f.Helper()
	f.eventually("ready messages", want, func() any { return f.depth(queue) })
}

func (f *fixture) expectConsumers(queue string, want int) {
	f.Helper()
	f.eventually("consumers", want, func() any {
		q, err := f.admin.inspect(queue)
		f.must(err)
		return q.Consumers
	})
}

// drain removes and returns every ready message.
func (f *fixture) drain(queue string) []amqp.Delivery {
	f.Helper()
	var all []amqp.Delivery
	for {
		d, ok, err := f.admin.Get(queue, true)
		f.must(err)
		if !ok {
			return all
		}
		all = append(all, d)
	}
}

// expectContents empties queue and checks that it held exactly these bodies, in this order.
func (f *fixture) expectContents(queue string, bodies ...string) []amqp.Delivery {
	f.Helper()
	f.expectDepth(queue, len(bodies))
	all := f.drain(queue)
	f.equal("queue contents", bodiesOf(all), bodies)
	return all
}

func (f *fixture) expectEmpty(queue string) {
	f.Helper()
	f.expectContents(queue)
}

// deaths returns the entries of a message's x-death header, most recent first.
func (f *fixture) deaths(d amqp.Delivery) []amqp.Table {
	f.Helper()
	list, _ := d.Headers["x-death"].([]any)
	var entries []amqp.Table
	for _, item := range list {
		if entry, ok := item.(amqp.Table); ok {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 || len(entries) != len(list) {
		f.Fatalf("x-death is not an array of tables: headers are %#v", d.Headers)
	}
	return entries
}

// expectFields checks that got has every field of want. It may have others.
func (f *fixture) expectFields(got, want amqp.Table) {
	f.Helper()
	for name, value := range want {
		if _, ok := got[name]; !ok {
			f.Fatalf("field %q is missing from %#v", name, got)
		}
		f.equal("field "+name, got[name], value)
	}
}
