package message

import (
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Replicas of different releases must agree on these.
func TestValuesThatReadAlikeHaveOneText(t *testing.T) {
	for want, values := range map[string][]any{
		"7":       {"7", []byte("7"), int8(7), uint8(7), int16(7), uint16(7), int32(7), uint32(7), int64(7), float32(7), 7.0, amqp.Decimal{Value: 7}, amqp.Timestamp(7)},
		"1200000": {int32(1_200_000), float32(1.2e6), 1.2e6},
		"-0.1":    {"-0.1", float32(-0.1), -0.1, amqp.Decimal{Scale: 1, Value: 1<<32 - 1}},
		"true":    {"true", true},
		"":        {"", nil, []byte{}},
	} {
		for _, value := range values {
			var view View
			var m Message
			view.SetHeaders(amqp.Table{"other": "x", "k": value})
			m.SetView(&view)
			if got := string(Selector("header:k").Text(&m)); got != want {
				t.Errorf("the %T %v reads %q, want %q", value, value, got, want)
			}
		}
	}
}

func TestValidSelectors(t *testing.T) {
	longest := Selector("header:" + strings.Repeat("x", 255))
	for s, want := range map[Selector]bool{
		"routing-key": true, "header:x-tenant": true, "header:a b:c": true, longest: true, longest + "x": false,
		"": false, "routing_key": false, "tenant": false, "header:": false, "header: tenant": false, "header:tenant\n": false, "Header:x": false,
	} {
		if s.Valid() != want {
			t.Errorf("%q is valid: %t", s, !want)
		}
	}
}
