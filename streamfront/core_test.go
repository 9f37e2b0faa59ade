package streamfront_test

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

func (c client) operator() operator.Operator { return operator.Guest(c.t, c.node.Door) }

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	simulate(t, func(c client) {
		for words, frame := range map[string]wire.Writer{
			"0x63 is unknown":      wire.Begin(nil, 99),
			"unknown in version 3": wire.BeginVersion(nil, wire.Publish, 3),
			"0xd is cut short":     request(wire.Create).U16(200),
			"0x2 is cut short":     wire.Begin(nil, wire.Publish).U8(0).Count(2).U64(1).Raw(record("whole")).U64(2).Count(1000),
			"0xf is cut short":     request(wire.Metadata).Count(1 << 30),
		} {
			bad := c.another()
			bad.ok(request(wire.DeclarePublisher).U8(0).Text("").Text(c.stream))
			bad.send(frame)
			bad.closedWith(wire.UnknownFrame, words)
		}
		huge := c.another()
		_, _ = huge.socket.Write([]byte{0x7f, 0, 0, 0})
		huge.closedWith(wire.FrameTooLarge, "expected at most")
		early := c.connect()
		early.send(request(wire.Stats).Text(c.stream))
		early.closedWith(wire.AccessRefused, "before the connection was open")
		c.answers(wire.PreconditionFailed, request(wire.Create).Text("other").Map(map[string]string{"max-age": "soon"}))
		c.answers(wire.PreconditionFailed, c.subscription(1).U16(9).U16(1).Map(nil))

		c.send(publishFrame(0, 0, strings.Repeat("x", broker.DefaultMaxMessageSize)))
		c.await(wire.PublishError)
		large := strings.Repeat("x", 2<<20)
		c.publish(large)
		c.ok(c.subscription(1).U16(wire.FromFirst).U16(1).Map(nil))
		c.expect(large)
	})
}

func TestRightsAlarmsAndPausesComeFromTheCore(t *testing.T) {
	simulate(t, func(c client) {
		o := c.operator()
		o.Must(201, "PUT users/reader", `{"password":"p","tags":""}`)
		o.Must(201, "PUT permissions/%2F/reader", `{"configure":"","write":"","read":"^s-"}`)
		reader := c.as("reader", "p")
		reader.answers(wire.AccessRefused, request(wire.DeclarePublisher).U8(0).Text("").Text(c.stream))
		reader.answers(wire.AccessRefused, request(wire.Delete).Text(c.stream))
		reader.answers(wire.AccessRefused, request(wire.Create).Text("other").Map(nil))
		reader.ok(c.subscription(1).U16(wire.FromFirst).U16(10).Map(nil))

		c.node.Alarms.SetMemory(true)
		c.send(publishFrame(0, 0, "held"))
		c.expectNo(wire.PublishConfirm)
		o.Must(204, "POST queues/%2F/"+c.stream+"/pause", "")
		c.node.Alarms.SetMemory(false)
		c.await(wire.PublishConfirm)
		reader.expectNo(wire.Deliver)
		o.Must(204, "DELETE queues/%2F/"+c.stream+"/pause", "")
		reader.expect("held")

		o.Must(204, "PUT permissions/%2F/reader", `{"configure":"","write":"","read":""}`)
		c.publish("secret")
		reader.await(wire.MetadataUpdate)
		reader.expectNo(wire.Deliver)
		reader.answers(wire.AccessRefused, request(wire.QueryOffset).Text("app").Text(c.stream))
		o.Must(204, "DELETE users/reader", "")
		reader.closedWith(wire.OK, "is deleted")
	})
}

func TestAMemberThatDoesNotYieldIsPassedOver(t *testing.T) {
	simulate(t, func(c client) {
		c.ok(request(wire.CreateSuperStream).Text("super").Texts("p0", "p1").Texts("0", "1").Map(nil))
		c.stream = "p1"
		join := c.subscription(1).U16(wire.FromFirst).U16(10).Map(map[string]string{"single-active-consumer": "true", "name": "app", "super-stream": "super"})
		second := c.another()
		c.ok(join)
		c.send(c.told(1).U16(wire.FromFirst))
		second.ok(join)
		time.Sleep(25 * time.Second)
		second.expectNo(wire.ConsumerUpdate)
		second.told(1)
	})
}

func TestAFailedSuperStreamLeavesNothing(t *testing.T) {
	simulate(t, func(c client) {
		c.answers(wire.PreconditionFailed, request(wire.CreateSuperStream).Text("super").Texts("p0", "amq.p1").Texts("0", "1").Map(nil))
		c.operator().Must(404, "GET queues/%2F/p0", "")
		c.operator().Must(404, "GET exchanges/%2F/super", "")
	})
}

func TestOperatorsSeeAStreamAndItsReaders(t *testing.T) {
	simulate(t, func(c client) {
		o, path := c.operator(), "queues/%2F/"+c.stream
		c.publish("a b", "c")
		time.Sleep(time.Hour)
		var packed bytes.Buffer
		zipper := gzip.NewWriter(&packed)
		_, _ = zipper.Write(append(record("d"), record("e")...))
		o.Check(zipper.Close())
		c.confirmed(wire.Begin(nil, wire.Publish).U8(0).Count(3).
			U64(0).U8(0x90).U16(2).U32(0).Count(packed.Len()).Raw(packed.Bytes()).
			U64(1).U8(0x90).U16(3).U32(0).Count(4).Raw([]byte("junk")).
			U64(2).Count(6).Raw([]byte("no 1.0")), 3)
		c.ok(c.subscription(1).U16(wire.FromFirst).U16(1).Map(nil))
		c.expect("a b")
		c.send(wire.Begin(nil, wire.StoreOffset).Text("app").Text(c.stream).U64(1))

		o.Shows(path, `{"type":"stream","messages":9,"first_offset":0,"next_offset":9,"segments":1,"consumers":1}`)
		o.Shows("stream/consumers", `[{"client_name":"tester","offset":2,"offset_lag":7,"active":true}]`)
		o.Shows("stream/connections", `[{"protocol":"stream"}]`)
		o.Shows("stream/publishers/%2F", `[{"publisher_id":0,"queue":{"name":"`+c.stream+`"}}]`)
		o.Shows("stream/%2F/"+c.stream+"/tracking", `{"offsets":{"app":1}}`)
		o.AwaitSum("/metrics", "rabbitmq_stream_consumer_max_offset_lag", 7)
		o.AwaitSum("/metrics/per-object", "trefoil_stream_consumer_offset_lag", 7)
		o.Has("GET "+path+"/messages?from=1&limit=2", "", `{"items":[{"offset":1,"payload":"b"},{"offset":2,"payload":"c"}],"next":"3"}`)
		o.Has("GET "+path+"/messages?from=30m", "", `{"items":[{"offset":3,"payload":"d"},{"offset":4},{"offset":8,"payload":"no 1.0"}],"next":null}`)
		o.Has("GET "+path+"/messages?contains=e&from=2000-01-01T00:00:00Z", "", `{"items":[{"offset":4}],"scanned":6}`)
		o.Refused(400, "with its zone", "GET "+path+"/messages?from=2000-01-01T00:00:00", "")
		o.Refused(400, "not supported by stream", "DELETE "+path+"/contents", "")
		if !strings.Contains(c.node.Log(), "cannot be unpacked") {
			t.Error("the log does not tell of the batch that was passed over")
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add(publishFrame(0, 0, "a b").End()[wire.SizeBytes:])
	f.Add(request(wire.Subscribe).U8(1).Text("s").U16(wire.FromTime).U64(1).U16(1).Map(map[string]string{"filter.0": "x"}).End()[wire.SizeBytes:])
	f.Add(request(wire.CreateSuperStream).Text("x").Texts("a").Texts("b").Map(map[string]string{"max-age": "1h"}).End()[wire.SizeBytes:])
	f.Add(request(wire.Metadata).Texts("s").End()[wire.SizeBytes:])
	f.Fuzz(func(t *testing.T, frame []byte) {
		simulate(t, func(c client) {
			c.ok(request(wire.Create).Text("s").Map(nil))
			other := c.another()
			other.ok(request(wire.DeclarePublisher).U8(0).Text("").Text("s"))
			_, _ = other.socket.Write(wire.Writer{}.Count(len(frame)).Raw(frame).Fields())
			c.publish("still")
		})
	})
}
