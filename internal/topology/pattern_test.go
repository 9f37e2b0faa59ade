package topology

import (
	"strings"
	"testing"
)

func TestPatternsMatchAsInRabbitMQ(t *testing.T) {
	for _, c := range []struct{ pattern, matched, missed string }{
		{`orders`, "orders my.orders.1", "order"},
		{`^(?!amq\.).*`, "q amq xamq.", "amq.gen"},
		{`^(?!a|b)(?=.*z)\w+$`, "cz z", "az bz c c-z"},
		{`^(?!a).*x|^ab`, "bx ab", "ax b"},
		{`^(?![)|\]]|\)|(c|d))`, "a", ") | ] c d"},
		{`^(?![[:digit:])])`, "a", "1 )"},
	} {
		p, err := compilePattern("pattern", c.pattern)
		if err != nil {
			t.Errorf("%s: %v", c.pattern, err)
			continue
		}
		for want, names := range map[bool]string{true: c.matched, false: c.missed} {
			for name := range strings.FieldsSeq(names) {
				if p.match(name) != want {
					t.Errorf("%s on %q: want %v", c.pattern, name, want)
				}
			}
		}
	}
}

func TestPatternsThatWouldBeMisreadAreRefused(t *testing.T) {
	for pattern, want := range map[string]string{
		`a(?!b)`:                      "lookahead only straight after",
		`(?<!a)b`:                     "lookahead only straight after",
		`(a)\1`:                       "the syntax is RE2",
		`^(?!a)?b`:                    "not a valid",
		`^(?!a`:                       "not a valid",
		`(?i)a|^(?!b)`:                "not a valid",
		strings.Repeat("a{1000}", 20): "expression too large",
		strings.Repeat("a", 9000):     "pattern has 9000 bytes, expected at most 8192",
	} {
		if _, err := compilePattern("pattern", pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", pattern, err, want)
		}
	}
}

func TestTopicPermissionsTakeNamesLiterally(t *testing.T) {
	rights, err := Rights{}.WithTopic(TopicPermission{User: "a.b", VHost: "v", Exchange: "x", Write: "^{vhost}-{username}$"})
	if err != nil {
		t.Fatal(err)
	}
	if !rights.AllowsTopic(Write, "x", "v-a.b") || rights.AllowsTopic(Write, "x", "v-aXb") ||
		rights.AllowsTopic(Read, "x", "v-a.b") || !rights.AllowsTopic(Read, "other", "k") {
		t.Error("the permission selects the wrong keys")
	}
}
