package pattern

import (
	"strings"
	"testing"
)

// Stored expressions are compiled at every start, so none of these may ever be refused.
func TestPatternsMatchAsInRabbitMQ(t *testing.T) {
	for _, c := range []struct {
		pattern, matched, missed string
		backtracks               bool
	}{
		{`orders`, "orders my.orders.1", "order", false},
		{`^(?!amq\.).*`, "q amq xamq.", "amq.gen", false},
		{`^(?!a|b)(?=.*z)\w+$`, "cz z", "az bz c c-z", false},
		{`^(?!a).*x|^ab`, "bx ab", "ax b", false},
		{`^(?![)|\]]|\)|(c|d))`, "a", ") | ] c d", false},
		{`^(?![[:digit:])])`, "a", "1 )", false},
		{`^(a+)+$`, "aa", strings.Repeat("a", 254) + "!", false},
		{`.*(?<!_error)$`, "orders error_1", "orders_error", true},
		{`^((?!_error).)*$`, "orders", "a_error_b", true},
		{`^(?:(?!amq\.|tmp).)+$`, "orders", "amq.x my.tmp", true},
		{`^app\.(?!tmp|test)[[:alpha:]]+`, "app.orders", "app.tmp app.1", true},
		{`(?i)^(?!AMQ)`, "q", "amq.x", true},
		{`(?i)a|^(?!b)`, "A c", "B", true},
		{`^(\w+)-\1$`, "a-a", "a-b", true},
		{`^(\w+\.)*\w++(?<!dlq)$`, "a.b.c", "a.dlq", true},
		{`^(ha|two)\..*\..*(?<!\.retry)(?<!\.dlq)$`, "ha.a.b", "ha.a.retry", true},
		{`.*orders.*(?<!_error)$`, "my.orders.1", "orders_error", true},
	} {
		p, err := Compile(c.pattern)
		if err != nil || p.Backtracks() != c.backtracks {
			t.Errorf("%s: backtracks: %v, error: %v", c.pattern, p.Backtracks(), err)
			continue
		}
		for want, names := range map[bool]string{true: c.matched, false: c.missed} {
			for name := range strings.FieldsSeq(names) {
				if p.Match(name) != want {
					t.Errorf("%s on %q: want %v", c.pattern, name, want)
				}
			}
		}
	}
}

func TestBadAndSlowPatternsAreRefused(t *testing.T) {
	const slow = "could take too long"
	for pattern, want := range map[string]string{
		`^(?!a`:                       "not a valid regular expression: missing closing )",
		`*`:                           "not a valid",
		`[z-a]`:                       "not a valid",
		`^(a+a+)+(?<!x)$`:             slow,
		`^(a|aa)*(?<!x)$`:             slow,
		`^(?:(a*)*b)\1`:               slow,
		`.*a.*a.*a.*a.*(?<!x)b`:       slow,
		`^(?=b)|x(?=(a|a.){40}$)`:     slow,
		strings.Repeat("a{1000}", 20): "expression too large",
		strings.Repeat("a", 9000):     "has 9000 bytes, expected at most 8192",
	} {
		if _, err := Compile(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", pattern, err, want)
		}
	}
}

// BenchmarkWorstCase matches the slowest kind of expression that is accepted.
func BenchmarkWorstCase(b *testing.B) {
	p, err := Compile(`a.*a.*(?<!x)b`)
	if err != nil {
		b.Fatal(err)
	}
	name := strings.Repeat("a", LongestName-2) + "xb"
	for b.Loop() {
		if p.Match(name) {
			b.Fatal("it matched")
		}
	}
}
