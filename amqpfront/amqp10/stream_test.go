package amqp10_test

import (
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

func (c client) reader(stream string, credit int32, filters ...amqp.LinkFilter) *amqp.Receiver {
	return must(c.NewReceiver(c.ctx(), "/queues/"+stream, &amqp.ReceiverOptions{Credit: credit, Filters: filters}))
}

func fromOffset(offset any) amqp.LinkFilter {
	return amqp.NewLinkFilter("rabbitmq:stream-offset-spec", 0, offset)
}

func TestAStreamIsFilteredByPropertiesAndSQL(t *testing.T) {
	compare(t, func(t *testing.T, c client) {
		s, all := c.declare(amqp091.Table{"x-queue-type": "stream"}), texts("a b c")
		for i, m := range all {
			m.Properties = &amqp.MessageProperties{Subject: new([]string{"order.new", "invoice.new", "order.paid"}[i])}
			m.ApplicationProperties, m.Annotations = map[string]any{"n": int32(i)}, amqp.Annotations{"x-stream-filter-value": string(m.GetData())}
			c.send(s, m)
		}
		first := fromOffset("first")
		for bodies, filter := range map[string]amqp.LinkFilter{
			"a c": amqp.NewLinkFilter("amqp:properties-filter", 0x173, map[any]any{amqp.Symbol("subject"): "&p:order."}),
			"b":   amqp.NewLinkFilter("amqp:application-properties-filter", 0x174, map[string]any{"n": int32(1)}),
			"b c": amqp.NewLinkFilter("sql-filter", 0x120, "n * 2 > 3 OR p.subject LIKE 'inv%'"),
			"c":   amqp.NewLinkFilter("rabbitmq:stream-filter", 0, "c"),
		} {
			r := c.reader(s, 1, first, filter) // A message that is passed over takes no credit.
			for _, body := range texts(bodies) {
				c.check(r.AcceptMessage(c.ctx(), c.expect(r, string(body.GetData()))[0]))
			}
			c.expect(r, "")
		}
		bad := c.reader(s, 5, fromOffset(uint64(1)), amqp.NewLinkFilter("sql-filter", 0x120, "n >"))
		if got := c.expect(bad, "b c")[1].Annotations["x-stream-offset"]; got != int64(2) || bad.LinkSourceFilterValue("sql-filter") != nil {
			t.Errorf("the offset is %v, or the bad filter is said to be in force", got)
		}
		if bad.LinkSourceFilterValue("rabbitmq:stream-offset-spec") == nil {
			t.Error("the offset is not said to be in force")
		}
	})
}

func TestADrainedReaderGoesOnWhereItWas(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		s := c.declare(amqp091.Table{"x-queue-type": "stream"})
		c.send(s, texts("a b c")...)
		r := c.reader(s, -1, fromOffset(time.Now().Add(-time.Minute)))
		for _, step := range []struct {
			credit uint32
			bodies string
		}{{2, "a b"}, {5, "c"}, {5, ""}} {
			c.check(r.IssueCredit(step.credit))
			time.Sleep(time.Second) // The library drops credit that it has yet to send.
			c.check(r.DrainCredit(c.ctx(), nil))
			c.expect(r, step.bodies)
		}
		c.send(s, texts("d")...)
		c.expect(r, "")
		c.check(r.IssueCredit(1))
		c.check(r.ModifyMessage(c.ctx(), c.expect(r, "d")[0], &amqp.ModifyMessageOptions{Annotations: amqp.Annotations{"x-opt-why": "no"}}))
		c.check(r.IssueCredit(1))
		c.expect(r, "")
		_, err := c.NewReceiver(c.ctx(), "/queues/"+s, &amqp.ReceiverOptions{Filters: []amqp.LinkFilter{fromOffset("soon")}})
		expectCondition(t, err, amqp.ErrCondInvalidField, `"soon" is not first`)
	})
}
