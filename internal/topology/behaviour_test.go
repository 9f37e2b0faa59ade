package topology

import (
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

func TestArgumentsBecomeBehaviour(t *testing.T) {
	for name, c := range map[string]struct {
		arguments amqp.Table
		want      Behaviour
	}{
		"none": {},
		"legacy arguments change nothing": {arguments: amqp.Table{
			"x-queue-type": "classic", "x-queue-mode": "lazy", "x-ha-policy": "all", "x-queue-version": int8(1),
			"x-dead-letter-strategy": "at-most-once", "x-quorum-initial-group-size": int8(5),
			"x-queue-leader-locator": "balanced", "x-queue-master-locator": "min-masters", "x-max-in-memory-length": int8(0),
		}},
		"quorum defaults": {amqp.Table{"x-queue-type": "quorum"}, Behaviour{Quorum: true, Settings: queue.Settings{
			DeliveryLimit: queue.LimitOf(20), KeepTransient: true, MaxPriority: 31, DefaultPriority: 4,
		}}},
		"quorum defaults overridden": {
			amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int8(-1), "x-max-priority": uint8(255)},
			Behaviour{Quorum: true, Settings: queue.Settings{KeepTransient: true, MaxPriority: 255}},
		},
		"retry by a minimum alone": {amqp.Table{"x-delayed-retry-min": int8(5), "x-delayed-retry-multiplier": int8(2)}, Behaviour{Settings: queue.Settings{
			RetryFailed: true, RetryReturned: true, RetryMin: queue.LimitOf(5), RetryMultiplier: queue.LimitOf(2),
		}}},
		"retry of failures": {amqp.Table{"x-delayed-retry-type": "failed", "x-delayed-retry-max": int16(5000)}, Behaviour{Settings: queue.Settings{
			RetryFailed: true, RetryMin: queue.LimitOf(1000), RetryMax: queue.LimitOf(5000),
		}}},
		"retry and deduplication turned off": {arguments: amqp.Table{
			"x-delayed-retry-type": "disabled", "x-delayed-retry-min": int8(5), "x-message-deduplication": false, "x-cache-ttl": int8(5),
		}},
		"deduplication": {amqp.Table{"x-message-deduplication": true, "x-cache-ttl": int8(5)}, Behaviour{Settings: queue.Settings{
			DeduplicationSize: 100_000, DeduplicationTTL: queue.LimitOf(5),
		}}},
		"every feature without a type": {amqp.Table{
			"x-message-ttl": int64(134217728000), "x-expires": int16(9), "x-max-length": int8(0), "x-max-length-bytes": uint32(7),
			"x-delivery-limit": int8(0), "x-overflow": "reject-publish-dlx", "x-single-active-consumer": true,
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-consumer-timeout": int32(1500),
		}, Behaviour{
			Settings: queue.Settings{
				MessageTTL: queue.LimitOf(134217728000), Expires: queue.LimitOf(9), MaxLength: queue.LimitOf(0),
				MaxLengthBytes: queue.LimitOf(7), DeliveryLimit: queue.LimitOf(0), Overflow: queue.RejectPublishDLX,
				SingleActiveConsumer: true, DeadLetters: true,
			},
			DeadLetterKey: "dead", HasDeadLetterKey: true, ConsumerTimeout: 1500 * time.Millisecond, HasConsumerTimeout: true,
		}},
	} {
		if got, err := (&Queue{Arguments: c.arguments}).DeriveBehaviour(); err != nil || *got != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestInvalidArgumentsAreRefused(t *testing.T) {
	for _, c := range []struct {
		name    string
		value   any
		problem string
	}{
		{"x-message-ttl", "5", `"expected integer, got longstr"`},
		{"x-message-ttl", int8(-1), "{value_negative,-1}"},
		{"x-message-ttl", int64(315360000001), "{value_too_large,315360000001}"},
		{"x-delayed-retry-type", "always", `expected one of disabled, all, failed, returned, got the longstr "always"`},
		{"x-delayed-retry-min", "5s", `expected a whole number, got the longstr "5s"`},
		{"x-message-deduplication", "true", `expected true or false, got the longstr "true"`},
		{"x-cache-size", int32(1_000_001), `expected at most 1000000, got the signedint "1000001"`},
		{"x-expires", int8(0), "{value_zero,0}"},
		{"x-max-length", []any{}, `"expected integer, got array"`},
		{"x-max-priority", int16(256), "{max_value_exceeded,256}"},
		{"x-overflow", "spill", "invalid_overflow"},
		{"x-overflow", amqp.Table{}, "{unacceptable_type,table}"},
		{"x-queue-mode", "busy", `"unsupported queue mode 'busy'"`},
		{"x-queue-version", int8(3), `"unsupported queue version '3'"`},
		{"x-queue-type", "log", `"unsupported queue type 'log'"`},
		{"x-queue-type", []byte("quorum"), "{unacceptable_type,binary}"},
		{"x-single-active-consumer", int32(1), "{unacceptable_type,signedint}"},
		{"x-dead-letter-routing-key", "k", "routing_key_but_no_dlx_defined"},
		{"x-dead-letter-exchange", strings.Repeat("x", 256), `"expected at most 255 bytes, got 256"`},
		{"x-dead-letter-strategy", "never", "invalid_dlx_strategy"},
		{"x-delivery-limit", 1.5, `"expected integer, got double"`},
		{"x-consumer-timeout", nil, `"expected integer, got void"`},
	} {
		_, err := (&Queue{VHost: "/", Name: "q", Arguments: amqp.Table{c.name: c.value}}).DeriveBehaviour()
		want := "invalid arg '" + c.name + "' for queue 'q' in vhost '/': " + c.problem
		if errs.KindOf(err) != errs.Invalid || err.Error() != want {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}

func TestRedeclaredArgumentsAreCompared(t *testing.T) {
	for _, c := range []struct {
		current, received amqp.Table
		name, difference  string // empty if they are equivalent
	}{
		{current: amqp.Table{"x-message-ttl": int64(5)}, received: amqp.Table{"x-message-ttl": int8(5)}},
		{current: amqp.Table{"x-queue-type": "classic"}},
		{received: amqp.Table{"x-queue-type": "classic"}},
		{current: amqp.Table{"x-ha-policy": "all", "x-consumer-timeout": int8(1), "own": true}},
		{amqp.Table{"x-message-ttl": int64(5)}, amqp.Table{"x-message-ttl": int8(-6)},
			"x-message-ttl", "received '-6' but current is '5'"},
		{nil, amqp.Table{"x-max-priority": int64(5)},
			"x-max-priority", "received the value '5' of type 'long' but current is none"},
		{amqp.Table{"x-queue-leader-locator": "balanced"}, nil,
			"x-queue-leader-locator", "received none but current is the value 'balanced' of type 'longstr'"},
		{amqp.Table{"x-queue-type": "quorum"}, nil, "x-queue-type", "received 'classic' but current is 'quorum'"},
	} {
		err := (&Queue{VHost: "/", Name: "q", Arguments: c.current}).CheckEquivalent(DeclareQueue{Arguments: c.received})
		want := "inequivalent arg '" + c.name + "' for queue 'q' in vhost '/': " + c.difference
		if (err == nil) != (c.name == "") || err != nil && err.Error() != want {
			t.Errorf("%v, then %v: got %v", c.current, c.received, err)
		}
	}
}
