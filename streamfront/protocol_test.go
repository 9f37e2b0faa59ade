package streamfront_test

import (
	"math"
	"strings"
	"testing"
	"time"

	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
)

func TestReadingBeginsWhereItIsAskedTo(t *testing.T) {
	compare(t, func(c client) {
		c.publish("a b")
		time.Sleep(50 * time.Millisecond)
		between := uint64(time.Now().UnixMilli())
		time.Sleep(50 * time.Millisecond)
		c.publish("c", "d")
		readers := map[*client]string{}
		for want, from := range map[string]func(wire.Writer) wire.Writer{
			"a b c d e": func(w wire.Writer) wire.Writer { return w.U16(wire.FromFirst) },
			"d e":       func(w wire.Writer) wire.Writer { return w.U16(wire.FromLast) },
			"e":         func(w wire.Writer) wire.Writer { return w.U16(wire.FromNext) },
			"c d e":     func(w wire.Writer) wire.Writer { return w.U16(wire.FromOffset).U64(2) },
			" c d e":    func(w wire.Writer) wire.Writer { return w.U16(wire.FromTime).U64(between) },
			" e":        func(w wire.Writer) wire.Writer { return w.U16(wire.FromOffset).U64(1000) },
			"  e":       func(w wire.Writer) wire.Writer { return w.U16(wire.FromTime).U64(between + 1e6) },
		} {
			reader := c.another()
			reader.ok(from(reader.subscription(1)).U16(10).Map(nil))
			readers[&reader] = strings.TrimSpace(want)
		}
		c.publish("e")
		for reader, want := range readers {
			reader.expect(want)
		}
	})
}

func TestCreditCountsChunks(t *testing.T) {
	compare(t, func(c client) {
		c.publish("a", "b", "c")
		c.ok(c.subscription(1).U16(wire.FromFirst).U16(1).Map(nil))
		c.expect("a")
		c.expectNo(wire.Deliver)
		c.send(wire.Begin(nil, wire.Credit).U8(1).U16(1))
		c.expect("b")
		c.ok(request(wire.Unsubscribe).U8(1))
		c.send(wire.Begin(nil, wire.Credit).U8(1).U16(1))
		same(t, wire.Code(c.await(wire.Credit|wire.Response).U16()), wire.NoSubscription)
		c.expectNo(wire.Deliver)
	})
}

func TestANamedPublisherIsDeduplicated(t *testing.T) {
	compare(t, func(c client) {
		sequence := request(wire.QuerySequence).Text("p").Text(c.stream)
		same(t, c.ok(sequence).U64(), 0)
		c.ok(request(wire.DeclarePublisher).U8(1).Text("p").Text(c.stream))
		c.confirmed(publishFrame(1, 0, "a b"), 2)
		again := c.another()
		again.ok(request(wire.DeclarePublisher).U8(9).Text("p").Text(c.stream))
		again.confirmed(publishFrame(9, 0, "x x c"), 3)
		again.confirmed(publishFrame(9, 10, "d"), 1)
		again.confirmed(publishFrame(9, 5, "x"), 1)
		c.publish("e")
		same(t, c.ok(sequence).U64(), 10)
		c.ok(c.subscription(1).U16(wire.FromFirst).U16(10).Map(nil))
		c.expect("a b c d e")
	})
}

func TestStoredOffsetsAndStatistics(t *testing.T) {
	compare(t, func(c client) {
		statistics := func() map[string]int64 {
			r, all := c.ok(request(wire.Stats).Text(c.stream)), map[string]int64{}
			for n := r.U32(); n > 0; n-- {
				key := r.Text()
				all[key] = int64(r.U64())
			}
			return all
		}
		same(t, statistics()["committed_chunk_id"], -1)
		c.publish("a", "b")
		same(t, [2]int64{statistics()["first_chunk_id"], statistics()["committed_chunk_id"]}, [2]int64{0, 1})
		query := request(wire.QueryOffset).Text("app").Text(c.stream)
		c.answers(wire.NoOffset, query)
		for _, offset := range []uint64{1, 0} {
			c.send(wire.Begin(nil, wire.StoreOffset).Text("app").Text(c.stream).U64(offset))
			same(t, c.ok(query).U64(), offset)
		}
		same(t, c.another().ok(query).U64(), 0)
	})
}

func TestRefusalsHaveTheirCodes(t *testing.T) {
	compare(t, func(c client) {
		c.ok(request(wire.DeclarePublisher).U8(1).Text("p").Text(c.stream))
		c.ok(c.subscription(1).U16(wire.FromNext).U16(1).Map(nil))
		create := func(name, key, value string) wire.Writer {
			return request(wire.Create).Text(name).Map(map[string]string{key: value})
		}
		for i, refusal := range []struct {
			code    wire.Code
			request wire.Writer
		}{
			{wire.StreamExists, request(wire.Create).Text(c.stream).Map(nil)},
			{wire.PreconditionFailed, create(c.stream, "max-age", "1h")},
			{wire.PreconditionFailed, create(c.stream+"2", "stream-filter-size-bytes", "8")},
			{wire.PreconditionFailed, create("amq.x", "max-age", "1h")},
			{wire.NoStream, request(wire.Delete).Text("absent")},
			{wire.NoStream, request(wire.DeclarePublisher).U8(2).Text("").Text("absent")},
			{wire.PreconditionFailed, request(wire.DeclarePublisher).U8(1).Text("").Text(c.stream)},
			{wire.PreconditionFailed, request(wire.DeclarePublisher).U8(2).Text("p").Text(c.stream)},
			{wire.PreconditionFailed, request(wire.DeclarePublisher).U8(2).Text(strings.Repeat("n", 300)).Text(c.stream)},
			{wire.NoPublisher, request(wire.DeletePublisher).U8(2)},
			{wire.SubscriptionExists, c.subscription(1).U16(wire.FromNext).U16(1).Map(nil)},
			{wire.PreconditionFailed, c.subscription(2).U16(wire.FromNext).U16(1).Map(map[string]string{"single-active-consumer": "true"})},
			{wire.NoStream, request(wire.Subscribe).U8(2).Text("absent").U16(wire.FromNext).U16(1).Map(nil)},
			{wire.NoSubscription, request(wire.Unsubscribe).U8(2)},
			{wire.NoStream, request(wire.QueryOffset).Text("app").Text("absent")},
			{wire.NoStream, request(wire.Stats).Text("absent")},
			{wire.NoStream, request(wire.Partitions).Text("absent")},
			{wire.NoStream, request(wire.Route).Text("key").Text("absent")},
			{wire.NoStream, request(wire.DeleteSuperStream).Text("absent")},
			{wire.PreconditionFailed, request(wire.CreateSuperStream).Text("super").Texts("one").Texts("1", "2").Map(nil)},
		} {
			if code, _ := c.call(refusal.request); code != refusal.code {
				t.Errorf("request %d got %d, want %d", i, code, refusal.code)
			}
		}
		c.send(publishFrame(5, 1, "x"))
		same(t, string(c.await(wire.PublishError).Rest), "\x05\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01\x00\x12")
		same(t, c.connect().logIn("guest", "wrong"), wire.LoginRefused)
		elsewhere := c.connect()
		elsewhere.logIn("guest", "guest")
		elsewhere.answers(wire.VHostRefused, request(wire.Open).Text("absent"))
	})
}

func TestFiltersSkipChunks(t *testing.T) {
	compare(t, func(c client) {
		for i, value := range []string{"red", "blue", "", "green"} {
			w := wire.BeginVersion(nil, wire.Publish, 2).U8(0).Count(1).U64(uint64(i))
			if value == "" {
				w = w.U16(math.MaxUint16)
			} else {
				w = w.Text(value)
			}
			c.confirmed(w.Raw(record("is-"+value)), 1)
		}
		c.ok(c.subscription(1).U16(wire.FromFirst).U16(2).Map(map[string]string{"filter.0": "blue", "filter.1": "green"}))
		c.expect("is-blue is-green")
		c.ok(c.subscription(2).U16(wire.FromFirst).U16(9).Map(map[string]string{"filter.0": "red", "match-unfiltered": "true"}))
		c.expect("is-red is-")
		c.expectNo(wire.Deliver)
	})
}

// told expects a ConsumerUpdate, and returns what answers it.
func (c client) told(active uint8) wire.Writer {
	c.t.Helper()
	r := c.await(wire.ConsumerUpdate)
	correlation, _ := r.U32(), r.U8()
	same(c.t, r.U8(), active)
	return wire.Begin(nil, wire.ConsumerUpdate|wire.Response).U32(correlation).Code(wire.OK)
}

func TestOneMemberOfAGroupIsActive(t *testing.T) {
	compare(t, func(c client) {
		c.publish("a", "b")
		first, second := c.another(), c.another()
		for _, member := range []client{first, second} {
			member.ok(c.subscription(1).U16(wire.FromFirst).U16(10).Map(map[string]string{"single-active-consumer": "true", "name": "app"}))
		}
		answer := first.told(1)
		first.expectNo(wire.Deliver)
		first.send(answer.U16(wire.FromNowhere))
		first.expect("a b")
		second.expectNo(wire.Deliver)
		*second.held = nil // RabbitMQ tells it that it is not active.
		first.socket.Close()
		second.send(second.told(1).U16(wire.FromOffset).U64(1))
		second.expect("b")
	})
}

func TestASuperStreamSpreadsItsPartitions(t *testing.T) {
	compare(t, func(c client) {
		super, names := c.stream+"-super", []string{c.stream + "-z", c.stream + "-a"}
		create := request(wire.CreateSuperStream).Text(super).Texts(names...).Texts("0", "1").Map(map[string]string{"max-length-bytes": "1000000"})
		c.ok(create)
		c.answers(wire.StreamExists, create)
		same(t, [2]string(c.ok(request(wire.Partitions).Text(super)).Texts()), [2]string(names))
		same(t, [1]string(c.ok(request(wire.Route).Text("1").Text(super)).Texts()), [1]string{names[1]})
		same(t, len(c.ok(request(wire.Route).Text("2").Text(super)).Texts()), 0)

		c.stream = names[1]
		join := c.subscription(1).U16(wire.FromFirst).U16(10).Map(map[string]string{"single-active-consumer": "true", "name": "app", "super-stream": super})
		first, second := c.another(), c.another()
		first.ok(join)
		first.send(first.told(1).U16(wire.FromFirst))
		second.ok(join)
		answer := first.told(0)
		second.expectNo(wire.ConsumerUpdate)
		first.send(answer.U16(wire.FromNowhere))
		second.send(second.told(1).U16(wire.FromFirst))
		c.ok(request(wire.DeclarePublisher).U8(1).Text("").Text(c.stream))
		c.confirmed(publishFrame(1, 0, "a"), 1)
		second.expect("a")
		first.expectNo(wire.Deliver)

		c.ok(request(wire.DeleteSuperStream).Text(super))
		for _, user := range []client{c, first, second} {
			r := user.await(wire.MetadataUpdate)
			same(t, wire.Code(r.U16()), wire.NotAvailable)
			same(t, r.Text(), c.stream)
		}
	})
}
