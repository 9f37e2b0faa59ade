package nearmiss

import (
	"strings"
	"testing"
)

func TestKeys(t *testing.T) {
	for _, c := range []struct{ exchange, key, binding, want string }{
		{"direct", "moi", "moi", ""},
		{"direct", "Moi", "moi", "case"},
		{"direct", "ÄITI", "äiti", "case"},
		{"direct", "moi ", "moi", "whitespace"},
		{"direct", "\ufeffmoi\u00a0\n", "moi", "whitespace"},
		{"direct", " ", "", "whitespace"},
		{"direct", " MOI", "moi", "case whitespace"},
		{"direct", "mio", "moi", "typo"},
		{"direct", "mo", "moi", "typo"},
		{"direct", "order_created", "order.created", "typo"},
		{"direct", "notifcatoins", "notifications", "typo"},
		{"direct", "order.created.eu", "order.created", "word_count"},
		{"direct", "order", "order.created", "word_count"},
		{"direct", "order.created", "order.*", "wildcard"},
		{"direct", "a", "b", ""},
		{"direct", "hei", "moi", ""},
		{"direct", "", "moi", ""},
		{"direct", "order.created", "order.shipped", ""},
		{"direct", "\xff\xfe", "moi", ""},
		{"topic", "order.eu.created", "order.#", ""},
		{"topic", "Order.eu.created", "order.#", "case"},
		{"topic", "order. eu", "*.eu", "whitespace"},
		{"topic", "ordr.eu.created", "order.*.created", "typo"},
		{"topic", "order.eu.created", "order.*", "word_count"},
		{"topic", "order", "order.*", "word_count"},
		{"topic", "order.created", "order.*.created", "word_count"},
		{"topic", "Order.eu.created", "order.*", "case word_count"},
		{"topic", "invoice.eu", "order.#", ""},
		{"topic", "info", "*.error", ""},
		{"topic", "order.eu.created", "order.us.created", "typo"},
		{"topic", "order.asia.created", "order.europe.created", ""},
	} {
		miss := NewKey(c.key).Literal(c.binding)
		if c.exchange == "topic" {
			miss = NewKey(c.key).Topic(c.binding)
		}
		got := ""
		if miss.Near() {
			got = strings.Join(miss.Kinds(), " ")
		}
		if got != c.want {
			t.Errorf("%q against the %s binding %q: got %q, want %q", c.key, c.exchange, c.binding, got, c.want)
		}
	}
}
