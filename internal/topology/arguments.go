package topology

import (
	"fmt"
	"math"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
)

// MaxArgumentBytes bounds the encoded arguments of one queue, exchange or binding, because every
// node keeps them in memory. A larger table is refused with 406.
const MaxArgumentBytes = 32 << 10

// maxMilliseconds is ten years, RabbitMQ's bound on every duration. Deadlines cannot overflow below it.
const maxMilliseconds = 10 * 365 * 24 * 60 * 60 * 1000

// CopyArguments checks the size of a table and returns it as other nodes will decode it.
func CopyArguments(arguments amqp.Table) (amqp.Table, error) {
	fields := encodeArguments(arguments)
	if len(fields) > MaxArgumentBytes {
		return nil, errs.New(errs.Invalid,
			"arguments take %d bytes, expected at most %d", len(fields), MaxArgumentBytes)
	}
	copied, err := decodeArguments(fields)
	if err != nil {
		return nil, errs.New(errs.Invalid, "invalid arguments: %v", err)
	}
	return copied, nil
}

func encodeArguments(arguments amqp.Table) []byte {
	if len(arguments) == 0 {
		return nil
	}
	return amqp.AppendTable(nil, arguments)[4:]
}

func decodeArguments(fields []byte) (amqp.Table, error) {
	if len(fields) == 0 {
		return nil, nil
	}
	return amqp.DecodeTable(fields)
}

// A check returns what is wrong with an argument's value, or nothing.
type check func(value any) (problem string)

// queueArguments are the arguments that mean something, in the order in which RabbitMQ checks them.
// Those in ordering.go and stream.go apart, any other is stored and ignored.
var queueArguments = []struct {
	name     string
	check    check // nil accepts anything
	compared bool  // when the queue is declared again
}{
	{"x-expires", integer(1, maxMilliseconds, "value_too_large"), true},
	{"x-message-ttl", integer(0, maxMilliseconds, "value_too_large"), true},
	{"x-dead-letter-exchange", nil, true}, // Its refusal has a form of its own.
	{"x-dead-letter-routing-key", shortString, true},
	{"x-dead-letter-strategy", oneOf("invalid_dlx_strategy", "at-most-once", "at-least-once"), true},
	{"x-max-length", atLeast(0), true},
	{"x-max-length-bytes", atLeast(0), true},
	{"x-max-in-memory-length", atLeast(0), true},
	{"x-max-in-memory-bytes", atLeast(0), true},
	{"x-max-priority", integer(0, math.MaxUint8, "max_value_exceeded"), true},
	{"x-overflow", oneOf("invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx"), true},
	{"x-queue-mode", supported("queue mode", "default", "lazy"), true},
	{"x-queue-version", queueVersion, true},
	{"x-single-active-consumer", boolean, true},
	{queueTypeArgument, supported("queue type", classic, quorum, StreamType), true},
	{"x-quorum-initial-group-size", atLeast(1), true},
	{"x-delivery-limit", atLeast(math.MinInt64), true},
	{"x-queue-master-locator", nil, true},
	{"x-queue-leader-locator", oneOf("invalid_queue_locator_arg",
		"client-local", "balanced", "random", "least-leaders", "min-masters"), true},
	{"x-consumer-timeout", integer(0, maxMilliseconds, "value_too_large"), false},
	{"x-delayed-retry-type", expecting(word(retryTypes...)), true},
	{"x-delayed-retry-min", expecting(between(0, maxMilliseconds)), true},
	{"x-delayed-retry-max", expecting(between(0, maxMilliseconds)), true},
	{"x-delayed-retry-multiplier", expecting(between(1, math.MaxInt32)), true},
	{"x-message-deduplication", expecting(trueOrFalse), true},
	{"x-cache-ttl", expecting(between(1, maxMilliseconds)), true},
	{"x-cache-size", expecting(between(1, maxDeduplicationSize)), true},
}

// streamArguments ask for retention that a queue cannot give, so ignoring them would mislead.
var streamArguments = []string{"x-" + maxAge, "x-" + segmentBytes, "x-" + clusterSize}

func (q *Queue) checkArguments() error {
	for _, argument := range queueArguments {
		if value, present := q.Arguments[argument.name]; present && argument.check != nil {
			if problem := argument.check(value); problem != "" {
				return q.resource().invalid(argument.name, problem)
			}
		}
	}
	if queueType(q.Arguments) == StreamType {
		return q.checkStream()
	}
	for _, name := range streamArguments {
		if _, present := q.Arguments[name]; present {
			return q.notForType(name)
		}
	}
	return nil
}

func integer(least, most int64, tooLarge string) check {
	return func(value any) string {
		n, ok := amqp.Integer(value)
		switch {
		case !ok:
			return fmt.Sprintf(`"expected integer, got %s"`, amqp.TypeName(value))
		case n > most:
			return fmt.Sprintf("{%s,%d}", tooLarge, n)
		case n >= least:
			return ""
		case n == 0:
			return "{value_zero,0}"
		}
		return fmt.Sprintf("{value_negative,%d}", n)
	}
}

// expecting words a policy key's check as the refusal of an argument.
func expecting(expectation check) check {
	return func(value any) string {
		if expected := expectation(value); expected != "" {
			return fmt.Sprintf("expected %s, got the %s %.40q", expected, amqp.TypeName(value), amqp.Describe(value))
		}
		return ""
	}
}

func atLeast(least int64) check { return integer(least, math.MaxInt64, "") }

func queueVersion(value any) string {
	if problem := atLeast(0)(value); problem != "" {
		return problem
	}
	if n, _ := amqp.Integer(value); n != 1 && n != 2 {
		return fmt.Sprintf(`"unsupported queue version '%d'"`, n)
	}
	return ""
}

func boolean(value any) string {
	if _, ok := value.(bool); !ok {
		return unacceptableType(value)
	}
	return ""
}

func shortString(value any) string {
	s, ok := value.(string)
	if !ok {
		return unacceptableType(value)
	}
	if len(s) > amqp.MaxShortString {
		return fmt.Sprintf(`"expected at most %d bytes, got %d"`, amqp.MaxShortString, len(s))
	}
	return ""
}

func oneOf(problem string, choices ...string) check {
	return func(value any) string {
		s, ok := value.(string)
		if !ok {
			return unacceptableType(value)
		}
		if !slices.Contains(choices, s) {
			return problem
		}
		return ""
	}
}

func supported(what string, choices ...string) check {
	return func(value any) string {
		return oneOf(fmt.Sprintf(`"unsupported %s '%v'"`, what, value), choices...)(value)
	}
}

func unacceptableType(value any) string {
	return fmt.Sprintf("{unacceptable_type,%s}", amqp.TypeName(value))
}
