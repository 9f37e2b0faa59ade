package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestTopicEdges(t *testing.T) {
	t.Parallel()
	keys := []string{"", ".", "a", "a.", ".a", "a.b", "a..b", "a.x.b", "a.b.a.b", "*", "#", "a*"}
	for pattern, want := range map[string][]string{
		"":      {""},
		"#":     keys,
		"#.#":   keys,
		"*":     {"a", "*", "#", "a*"}, // the empty key has no words
		"*.*":   {".", "a.", ".a", "a.b"},
		"a.#":   {"a", "a.", "a.b", "a..b", "a.x.b", "a.b.a.b"},
		"#.a":   {"a", ".a"},
		"a.*.b": {"a..b", "a.x.b"},
		"a.#.b": {"a.b", "a..b", "a.x.b", "a.b.a.b"},
		"#.*.#": keys[1:],
		"a.":    {"a."},
		"a*":    {"a*"},
	} {
		subcase(t, "pattern "+pattern, func(f *fixture) {
			x := f.exchange("topic", nil)
			q := f.boundQueue(x, pattern)
			f.publishKeys(x, keys...)
			f.expectContents(q, want...)
		})
	}
}

func TestHeadersMatchModes(t *testing.T) {
	t.Parallel()
	messages := []amqp.Publishing{
		withHeaders("none", nil),
		withHeaders("a", amqp.Table{"a": int8(1)}),
		withHeaders("a wrong", amqp.Table{"a": "1"}),
		withHeaders("x", amqp.Table{"x-b": "v"}),
		withHeaders("a x", amqp.Table{"a": int64(1), "x-b": "v"}),
	}
	all := []string{"none", "a", "a wrong", "x", "a x"}
	for name, c := range map[string]struct {
		match amqp.Table
		want  []string
	}{
		"all by default":    {amqp.Table{"a": 1, "c": 1}, nil},
		"all ignores x-":    {amqp.Table{"x-match": "all", "a": 1, "x-b": "v"}, []string{"a", "a x"}},
		"any ignores x-":    {amqp.Table{"x-match": "any", "a": 1, "x-b": "v"}, []string{"a", "a x"}},
		"all-with-x":        {amqp.Table{"x-match": "all-with-x", "a": 1, "x-b": "v"}, []string{"a x"}},
		"any-with-x":        {amqp.Table{"x-match": "any-with-x", "a": 1, "x-b": "v"}, []string{"a", "x", "a x"}},
		"all of nothing":    {nil, all},
		"any of nothing":    {amqp.Table{"x-match": "any"}, nil},
		"void for presence": {amqp.Table{"a": nil}, []string{"a", "a wrong", "a x"}},
	} {
		subcase(t, name, func(f *fixture) {
			x := f.exchange("headers", nil)
			q := f.headersQueue(x, c.match)
			for _, msg := range messages {
				f.publish(x, "", msg)
			}
			f.expectContents(q, c.want...)
		})
	}
}

func TestBindingsDifferByArguments(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"direct", "fanout", "topic", "headers"} {
		subcase(t, kind, func(f *fixture) {
			x, q := f.exchange(kind, nil), f.queue(nil)
			first, second := amqp.Table{"a": 1}, amqp.Table{"b": 2}
			msg := withHeaders("m", amqp.Table{"a": 1, "b": 2})
			f.bind(q, x, "key", first)
			f.bind(q, x, "key", second)
			f.publish(x, "key", msg)
			f.must(f.admin.QueueUnbind(q, "key", x, nil)) // no such binding
			f.must(f.admin.QueueUnbind(q, "key", x, first))
			f.publish(x, "key", msg)
			f.must(f.admin.QueueUnbind(q, "key", x, second))
			f.publish(x, "key", msg)
			f.expectContents(q, "m", "m")
		})
	}
}

func TestUnbindOfMissingObjectsSucceeds(t *testing.T) {
	f := setup(t)
	x, q := f.exchange("direct", nil), f.queue(nil)
	f.must(f.admin.QueueUnbind(uniqueName(), "key", x, nil))
	f.must(f.admin.QueueUnbind(q, "key", uniqueName(), nil))
	f.must(f.admin.ExchangeUnbind(uniqueName(), "key", x, false, nil))
}

func TestDefaultExchangeCannotBeChanged(t *testing.T) {
	f := setup(t)
	x := f.exchange("direct", nil)
	f.closesChannel(amqp.AccessRefused, func(ch *channel) error { return ch.ExchangeBind("", "key", x, false, nil) })
	f.closesChannel(amqp.AccessRefused, func(ch *channel) error { return ch.ExchangeBind(x, "key", "", false, nil) })
	f.closesChannel(amqp.AccessRefused, func(ch *channel) error { return ch.ExchangeDelete("", false, false) })
	f.closesChannel(amqp.AccessRefused, func(ch *channel) error { return ch.inspectExchange("") })
}

func TestExchangeCyclesDeliverOnce(t *testing.T) {
	f := setup(t)
	ring := []string{f.exchange("fanout", nil), f.exchange("topic", nil), f.exchange("fanout", nil)}
	q := f.queue(nil)
	for i, x := range ring {
		f.must(f.admin.ExchangeBind(ring[(i+1)%len(ring)], "#", x, false, nil))
		f.must(f.admin.ExchangeBind(x, "#", x, false, nil))
		f.bind(q, x, "#", nil)
	}
	for _, x := range ring {
		f.publish(x, "key", text(x))
	}
	f.expectContents(q, ring...)
}

func TestDeletedExchangeTakesBindingsToItAlong(t *testing.T) {
	f := setup(t)
	source, x := f.exchange("fanout", nil), f.exchange("fanout", nil)
	f.must(f.admin.ExchangeBind(x, "", source, false, nil))
	f.must(f.admin.ExchangeDelete(x, false, false))
	f.must(f.admin.ExchangeDeclare(x, "fanout", true, false, false, false, nil))
	f.boundQueue(x, "")
	f.equal("routed", f.routable(source, ""), false)
}

func TestAlternateExchangeEdges(t *testing.T) {
	t.Parallel()
	alternate := func(name string) amqp.Table { return amqp.Table{"alternate-exchange": name} }
	subcase(t, "chain", func(f *fixture) {
		last := f.exchange("direct", nil)
		middle := f.exchange("direct", alternate(last))
		x := f.exchange("direct", alternate(middle))
		second, third := f.boundQueue(middle, "b"), f.boundQueue(last, "b", "c")
		f.equal("routed", []bool{f.routable(x, "b"), f.routable(x, "c"), f.routable(x, "d")}, []bool{true, true, false})
		f.expectDepth(second, 1)
		f.expectDepth(third, 1)
	})
	subcase(t, "cycle", func(f *fixture) {
		x := f.exchangeName()
		f.must(f.admin.ExchangeDeclare(x, "direct", true, false, false, false, alternate(f.exchange("direct", alternate(x)))))
		f.equal("routed", f.routable(x, "key"), false)
	})
	subcase(t, "declared later, and internal", func(f *fixture) {
		late := f.exchangeName()
		x := f.exchange("direct", alternate(late))
		f.equal("routed", f.routable(x, "key"), false)
		f.must(f.admin.ExchangeDeclare(late, "fanout", true, false, true, false, nil))
		f.boundQueue(late, "")
		f.equal("routed", f.routable(x, "key"), true)
	})
	subcase(t, "a matching binding to an exchange is a route", func(f *fixture) {
		spare := f.exchange("fanout", nil)
		f.boundQueue(spare, "")
		x := f.exchange("fanout", alternate(spare))
		f.must(f.admin.ExchangeBind(f.exchange("fanout", nil), "", x, false, nil))
		f.equal("routed", f.routable(x, ""), false)
	})
	subcase(t, "of an inner exchange", func(f *fixture) {
		spare, outer := f.exchange("fanout", nil), f.exchange("fanout", nil)
		caught, direct := f.boundQueue(spare, ""), f.boundQueue(outer, "")
		f.must(f.admin.ExchangeBind(f.exchange("direct", alternate(spare)), "", outer, false, nil))
		f.publishKeys(outer, "m")
		f.expectContents(direct, "m")
		f.expectContents(caught, "m")
	})
}

func TestCCEdges(t *testing.T) {
	t.Parallel()
	subcase(t, "default exchange", func(f *fixture) {
		cc, bcc := f.queue(nil), f.queue(nil)
		f.publish("", uniqueName(), withHeaders("m", amqp.Table{"CC": []any{cc, cc, 7}, "BCC": []any{bcc, cc}}))
		f.expectContents(cc, "m")
		f.equal("BCC header", f.expectContents(bcc, "m")[0].Headers["BCC"], nil)
	})
	subcase(t, "topic behind an exchange binding", func(f *fixture) {
		outer, x := f.exchange("fanout", nil), f.exchange("topic", nil)
		f.must(f.admin.ExchangeBind(x, "", outer, false, nil))
		one, all := f.boundQueue(x, "eu.*"), f.boundQueue(x, "#")
		f.publish(outer, "us.boston", withHeaders("m", amqp.Table{"BCC": []any{"eu.paris"}}))
		f.expectContents(one, "m")
		f.expectContents(all, "m")
	})
	subcase(t, "names are case-sensitive", func(f *fixture) {
		q := f.queue(nil)
		f.publish("", uniqueName(), withHeaders("m", amqp.Table{"cc": []any{q}, "bcc": "not even an array"}))
		f.expectEmpty(q)
	})
}

func TestConsistentHashMovesOnlyTheKeysOfAQueueThatLeaves(t *testing.T) {
	f := setup(t)
	x := f.exchange("x-consistent-hash", nil)
	f.equal("routed with no bindings", f.routable(x, "key"), false)
	light, heavy, leaving := f.boundQueue(x, "1"), f.boundQueue(x, "20"), f.boundQueue(x, "10")
	keys := numbered(100)
	f.publishKeys(x, keys...)
	before := [][]string{bodiesOf(f.drain(light)), bodiesOf(f.drain(heavy))}
	f.equal("the heavier queue has more", len(before[1]) > len(before[0]), true)

	f.must(errOf(f.admin.QueueDelete(leaving, false, false, false)))
	f.publishKeys(x, keys...)
	after := [][]string{bodiesOf(f.drain(light)), bodiesOf(f.drain(heavy))}
	f.expectSameSet("keys", slices.Concat(after...), keys)
	for i := range before {
		for _, key := range before[i] {
			f.equal("key "+key+" stayed", slices.Contains(after[i], key), true)
		}
	}
}

func TestConsistentHashOnSomethingElse(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args amqp.Table
		msg  func(value string) amqp.Publishing
	}{
		"header":         {amqp.Table{"hash-header": "user"}, func(v string) amqp.Publishing { return withHeaders(v, amqp.Table{"user": v}) }},
		"message id":     {amqp.Table{"hash-property": "message_id"}, func(v string) amqp.Publishing { return amqp.Publishing{MessageId: v, Body: []byte(v)} }},
		"correlation id": {amqp.Table{"hash-property": "correlation_id"}, func(v string) amqp.Publishing { return amqp.Publishing{CorrelationId: v, Body: []byte(v)} }},
	} {
		subcase(t, name, func(f *fixture) {
			x := f.exchange("x-consistent-hash", c.args)
			queues := []string{f.boundQueue(x, "10"), f.boundQueue(x, "10")}
			for _, value := range numbered(40) {
				f.publish(x, "same key", c.msg(value))
			}
			shares := [][]string{bodiesOf(f.drain(queues[0])), bodiesOf(f.drain(queues[1]))}
			for _, value := range numbered(40) {
				f.publish(x, uniqueName(), c.msg(value))
			}
			for i, q := range queues {
				f.equal("queue has a share", len(shares[i]) > 0, true)
				f.expectContents(q, shares[i]...)
			}
		})
	}
}

func TestConsistentHashRefusals(t *testing.T) {
	f := setup(t)
	for _, args := range []amqp.Table{{"hash-property": "priority"}, {"hash-property": "message_id", "hash-header": "user"}} {
		f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error {
			return ch.ExchangeDeclare(f.exchangeName(), "x-consistent-hash", true, false, false, false, args)
		})
	}
	x, q := f.exchange("x-consistent-hash", nil), f.queue(nil)
	for _, weight := range []string{"0", "-1", "", "1.5"} {
		f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error { return ch.QueueBind(q, weight, x, false, nil) })
	}
}

// Celery delays a task with one queue per bit of the delay, chained by topic exchanges.
func TestDelayLadder(t *testing.T) {
	f := setup(t)
	f.queueType = "quorum"
	const levels = 4
	next := f.exchange("topic", nil)
	arrived := f.boundQueue(next, "#.task")
	for level := range levels {
		x, skipped := f.exchange("topic", nil), strings.Repeat("*.", levels-1-level)
		f.bind(f.queue(amqp.Table{
			"x-message-ttl": 100 << level, "x-dead-letter-exchange": next,
			"x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once",
		}), x, skipped+"1.#", nil)
		f.must(f.admin.ExchangeBind(next, skipped+"0.#", x, false, nil))
		next = x
	}
	c := f.channel().consume(arrived)
	for key, hops := range map[string]int{"0.0.0.1.task": 1, "1.0.1.1.task": 3} {
		f.publishKeys(next, key)
		f.equal(fmt.Sprint("x-death entries of ", key), len(f.deaths(c.expect(key)[0])), hops)
	}
}
