package broker_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

func (c client) stream(name string, arguments amqp.Table) string {
	if arguments == nil {
		arguments = amqp.Table{}
	}
	arguments["x-queue-type"] = "stream"
	return c.queue(name, arguments)
}

// read returns all that a new reader gets.
func (c client) read(name string, arguments amqp.Table) (all []amqp.Delivery, bodies string) {
	c.t.Helper()
	c = c.another()
	c.must(c.Qos(2, 0, false))
	deliveries, err := c.Consume(name, "", false, false, false, false, arguments)
	for c.must(err); ; {
		select {
		case d := <-deliveries:
			all, bodies = append(all, d), strings.TrimSpace(bodies+" "+string(d.Body))
			c.must(d.Nack(false, true)) // Any answer only frees its place.
		case <-time.After(time.Second):
			c.must(c.Close())
			return all, bodies
		}
	}
}

func (c client) reads(name string, arguments amqp.Table, want string) {
	c.t.Helper()
	if _, got := c.read(name, arguments); got != want {
		c.t.Errorf("with %v: read %.200q, want %.200q", arguments, got, want)
	}
}

func from(offset any) amqp.Table { return amqp.Table{"x-stream-offset": offset} }

func TestAStreamIsReadFromAnyPlace(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		s := c.stream("s", nil)
		c.publish("", s, persistent("a", nil), persistent("b", nil))
		time.Sleep(time.Hour)
		then := time.Now()
		c.publish("", s, persistent("c", nil))
		time.Sleep(time.Minute)
		c.publish("", s, persistent("d", nil))
		for _, place := range []struct {
			offset any
			want   string
		}{{"first", "a b c d"}, {int8(1), "b c d"}, {int64(-5), "a b c d"}, {"last", "d"}, {"next", ""}, {99, ""}, {then, "c d"}, {"30m", "c d"}} {
			c.reads(s, from(place.offset), place.want)
		}
		c.reads(s, nil, "")
		c.awaitReady(s, 4)
	})
}

func TestAMessageSurvivesAStream(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		s := c.stream("s", nil)
		c.bind("amq.topic", "#", s)
		sent := amqp.Publishing{
			Headers:     amqp.Table{"n": int16(7), "nested": amqp.Table{"list": []any{"x", true}}, "x-own": "kept"},
			ContentType: "text/plain", DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "c", ReplyTo: "back/there", MessageId: "m",
			Timestamp: time.Unix(1e9, 0), Type: "t", UserId: "guest", AppId: "app", Expiration: "1", Body: []byte("body"),
		}
		c.publish("amq.topic", "a.b", sent)
		time.Sleep(time.Hour)
		all, _ := c.read(s, from("first"))
		sent.Headers["x-stream-offset"] = int64(0)
		d := all[0]
		got := amqp.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
			MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Expiration: d.Expiration, Body: d.Body,
		}
		if !reflect.DeepEqual(got, sent) || d.Exchange != "amq.topic" || d.RoutingKey != "a.b" {
			t.Errorf("got %+v from %q with %q", got, d.Exchange, d.RoutingKey)
		}
	})
}

func TestAStreamTakesDeadLettersAndFiltersByValue(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		s := c.stream("s", nil)
		value := func(v string) amqp.Publishing { return persistent(v, amqp.Table{"x-stream-filter-value": v}) }
		q := c.queue("q", deadLettersTo(s))
		c.publish("", q, value("red"))
		c.must(c.take(q).Reject(false))
		c.awaitReady(s, 1)
		c.publish("", s, value("blue"), persistent("plain", nil), value("green"))
		c.reads(s, amqp.Table{"x-stream-offset": 0, "x-stream-filter": []any{"red", "green"}}, "red green")
		c.reads(s, amqp.Table{"x-stream-offset": 0, "x-stream-filter": "blue", "x-stream-match-unfiltered": true}, "blue plain")
		if all, _ := c.read(s, from(0)); all[0].Headers["x-death"].([]any)[0].(amqp.Table)["queue"] != q {
			t.Errorf("the dead letter has the headers %v", all[0].Headers)
		}
	})
}

func TestRetentionDropsWholeSegmentsButNeverTheNewest(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		const messages = 100
		sized, aged := c.stream("sized", amqp.Table{"x-max-length-bytes": 20_000}), c.stream("aged", amqp.Table{"x-max-age": "1h"})
		for i := range messages {
			for _, s := range []string{sized, aged} {
				c.publish("", s, persistent(fmt.Sprintf("%01000d", i), nil))
			}
			time.Sleep(time.Minute)
		}
		keeps := func(s string, least, most int) {
			t.Helper()
			all, _ := c.read(s, from("first"))
			if n := len(all); n < least || n > most || all[n-1].Headers["x-stream-offset"] != int64(messages-1) {
				t.Errorf("%s keeps %d messages, want the last %d to %d", s, n, least, most)
			}
		}
		keeps(sized, 15, 18)
		keeps(aged, 59, 68)
		// The first is meant for queues, and its limit is not taken by itself.
		for priority, definition := range []amqp.Table{{"max-length-bytes": 10_000, "max-age": "1Y"}, {"max-length-bytes": 1, "overflow": "reject-publish"}} {
			c.node.Apply(topology.PutPolicy{Policy: topology.Policy{VHost: "/", Name: fmt.Sprint(priority), Pattern: "sized", Priority: int64(priority), Definition: map[string]any(definition)}})
		}
		time.Sleep(24 * time.Hour)
		keeps(sized, 6, 9)
		keeps(aged, 1, 8)
		if files, _ := c.node.Disk.List("streams"); len(files) > 2*(3+1) {
			t.Errorf("the disk has %q", files)
		}
	})
}

func TestWhatAStreamCannotDoIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		s := c.stream("s", nil)
		consume := func(prefetch int, global, noAck bool, arguments amqp.Table) func(client) error {
			return func(c client) error {
				c.must(c.Qos(prefetch, 0, global))
				_, err := c.Consume(s, "", noAck, false, false, false, arguments)
				return err
			}
		}
		declare := func(durable, exclusive bool, name string, value any) func(client) error {
			return func(c client) error {
				_, err := c.QueueDeclare("new", durable, false, exclusive, false, amqp.Table{"x-queue-type": "stream", name: value})
				return err
			}
		}
		for words, try := range map[string]func(client) error{
			"406 prefetch count is not set":       consume(0, false, false, nil),
			"540 global qos":                      consume(1, true, false, nil),
			"540 automatic acknowledgement":       consume(1, false, true, nil),
			"406 invalid arg 'x-stream-offset'":   consume(1, false, false, from("yesterday")),
			"406 invalid arg 'x-stream-filter'":   consume(1, false, false, amqp.Table{"x-stream-filter": 7}),
			"406 'non-durable'":                   declare(false, false, "x", 1),
			"406 'exclusive-owner'":               declare(true, true, "x", 1),
			"406 of queue type rabbit_stream":     declare(true, false, "x-message-ttl", 1),
			"406 followed by Y, M, D, h, m or s,": declare(true, false, "x-max-age", "7d"),
			"540 basic.get":                       func(c client) error { _, _, err := c.Get(s, false); return err },
			"540 queue.purge":                     func(c client) error { _, err := c.QueuePurge(s, false); return err },
		} {
			code, text, _ := strings.Cut(words, " ")
			if err := try(c.another()); err == nil || !strings.Contains(err.Error(), "("+code+")") || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want %s", err, words)
			}
		}
	})
}
