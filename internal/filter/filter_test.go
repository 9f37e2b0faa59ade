package filter

import (
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

func sample() *amqp10.Sections {
	text := amqp10.String[string]
	return &amqp10.Sections{
		Properties: amqp10.List(amqp10.Ulong(7), amqp10.Value{}, amqp10.Value{}, text("order.created"), amqp10.Value{}, amqp10.Value{}, amqp10.Symbol("text/plain"),
			amqp10.Value{}, amqp10.Value{}, amqp10.Timestamp(9_000)),
		ApplicationProperties: amqp10.Map(text("region"), text("emea"), text("price"), amqp10.Double(9.5), text("count"), amqp10.Int(3), text("gift"), amqp10.Bool(true),
			text("odd name]"), text("it's 50%"), text("raw"), amqp10.Binary([]byte{0xAB, 1}), text("big"), amqp10.Long(1<<62+1), text("empty"), text(""), text("sign"), text("&p:")),
	}
}

func now() time.Time { return time.UnixMilli(10_000) }

func TestSQL(t *testing.T) {
	for want, conditions := range map[string][]string{
		"true": {
			"region = 'emea' AND price * count > 28", `a.region IN ("apac", 'emea')`, "gift", "NOT count = 4 AND gift", "count = 3.0", "count / 2 = 1.5", "-count % 2 = -1",
			"p.subject LIKE 'order.%'", "properties.message_id = 7", "p.content_type = 'text/plain'", "p.creation_time > UTC() - 2000", "h.priority = 4", "raw = 0xAB01",
			"[odd name]]] LIKE 'it''s __!%' ESCAPE '!'", "missing IS NULL", "empty IS NOT NULL", "missing = 1 OR TRUE", "region <> 3", "region NOT IN ('x')", "region > 'e'",
			"big = 4611686018427387905", "big * 4 > big", "1 + 2 * 3 = 7", "price <= 9.5E0", "gift and not false", "count-1 = 2",
		},
		"false":   {"region = 3", "region < 3", "missing = 1 AND FALSE", "big = 4611686018427387904", "p.subject LIKE 'order_'", "p.subject LIKE 'o.*'", "gift > FALSE"},
		"unknown": {"missing = 1", "missing IN (1)", "missing LIKE '%'", "count LIKE '%'", "count / 0 = 1", "price % 2 = 1", "region + 1 = 2", "missing = 1 AND gift", "region"},
	} {
		for _, condition := range conditions {
			holds, err := SQL(condition, now)
			fails, _ := SQL("NOT ("+condition+")", now)
			if err != nil || holds(sample()) != (want == "true") || fails(sample()) != (want == "false") {
				t.Errorf("%s is not %s (%v)", condition, want, err)
			}
		}
	}
}

func TestBadSQLIsRefusedWithItsCause(t *testing.T) {
	for condition, want := range map[string]string{
		"": "ends where it needs a value", "a =": "ends where", "a = 'x": "cannot be read from", "(a": "needs )", "a b": `"b" where it needs the end`, "p.colour = 1": `"p.colour"`,
		"a NOT 1": "LIKE or IN", "a LIKE b": "a string", "a LIKE 'x!' ESCAPE '!'": "escape character", "a LIKE 'x' ESCAPE 'ab'": "one character", "upper(a)": `"upper"`,
		strings.Repeat("(", MaxTokens) + "a": "201 tokens", "'" + strings.Repeat("é", MaxCharacters) + "'": "4098 characters",
	} {
		if _, err := SQL(condition, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", condition, err, want)
		}
	}
}

func TestProperties(t *testing.T) {
	text, symbol := amqp10.String[string], amqp10.Symbol[string]
	for i, c := range []struct {
		fields            amqp10.Value
		application, want bool
	}{
		{amqp10.Map(symbol("subject"), text("&p:order."), symbol("message-id"), amqp10.Ulong(7)), false, true},
		{amqp10.Map(symbol("subject"), text("&s:created"), symbol("to"), amqp10.Value{}), false, true},
		{amqp10.Map(symbol("subject"), text("order.created"), symbol("group-id"), text("g")), false, false},
		{amqp10.Map(text("count"), amqp10.Long(3), text("sign"), text("&&p:")), true, true},
		{amqp10.Map(text("count"), text("3")), true, false},
	} {
		if passes, err := Properties(c.fields, c.application); err != nil || passes(sample()) != c.want {
			t.Errorf("case %d: want %v (%v)", i, c.want, err)
		}
	}
	for i, fields := range []amqp10.Value{amqp10.Map(), text("x"), amqp10.Map(symbol("colour"), text("x")), amqp10.Map(symbol("to"), amqp10.List())} {
		if _, err := Properties(fields, false); err == nil {
			t.Errorf("bad filter %d was taken", i)
		}
	}
}

func FuzzSQL(f *testing.F) {
	f.Add("NOT (a.count % 2 IN (1, 0x00) OR [x] NOT LIKE '_%' ESCAPE '\\') AND -p.group_sequence / UTC() >= 1.5E3")
	f.Fuzz(func(t *testing.T, condition string) {
		holds, err := SQL(condition, now)
		if fails, negatedErr := SQL("NOT ("+condition+")", now); err == nil && negatedErr == nil && holds(sample()) && fails(sample()) {
			t.Error("both the condition and its negation hold")
		}
	})
}
