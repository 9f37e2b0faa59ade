package topology

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// StreamType is the type of a queue that keeps its messages for any number of readers.
const StreamType = "stream"

// The policy keys that only streams have. With x- before them they are arguments.
const (
	maxAge       = "max-age"
	segmentBytes = "stream-max-segment-size-bytes"
	filterBytes  = "stream-filter-size-bytes" // It is checked, but every chunk's filter has one size.
	clusterSize  = "initial-cluster-size"
)

// A super stream is a direct exchange with SuperStreamArgument. Its bindings number their streams by PartitionArgument.
const (
	SuperStreamArgument = "x-super-stream"
	PartitionArgument   = "x-stream-partition-order"
)

var streamKeys = []string{maxAge, segmentBytes, filterBytes, clusterSize}

// maxSegmentBytes is RabbitMQ's bound.
const maxSegmentBytes = 3_000_000_000

// IsStream reports whether the queue is one.
func (q *Queue) IsStream() bool { return q.Behaviour.Settings.Stream }

// IsStreamKey reports whether a policy key is for streams alone.
func IsStreamKey(key string) bool { return slices.Contains(streamKeys, key) }

func namesStreamKey(definition amqp.Table) bool {
	return slices.ContainsFunc(streamKeys, func(key string) bool { return definition[key] != nil })
}

const day = 24 * time.Hour

var ageUnits = map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}

// ParseAge reads a number and one of RabbitMQ's units, such as 7D, as milliseconds. It returns zero for anything else.
func ParseAge(text string) uint64 {
	if text == "" {
		return 0
	}
	n, err := strconv.ParseUint(text[:len(text)-1], 10, 63)
	if err != nil {
		return 0
	}
	unit := uint64(ageUnits[text[len(text)-1]].Milliseconds())
	return min(n, math.MaxInt64/2/max(unit, 1)) * unit
}

func age(value any) string {
	if text, _ := value.(string); ParseAge(text) == 0 {
		return "a whole number above 0 followed by Y, M, D, h, m or s, such as 7D"
	}
	return ""
}

// suitsStreams takes a policy's key, or an argument without its x-.
func suitsStreams(key string) bool {
	switch key {
	case "queue-type", "max-length-bytes", "queue-leader-locator", "consumer-timeout", targetSizeKey, AlternateExchangeArgument:
		return true
	}
	return IsStreamKey(key)
}

// suits leaves out, as RabbitMQ does, a policy that is meant for the other kind of queue. Its limit in bytes alone would drop messages.
func (q *Queue) suits(p *Policy) bool {
	for key := range p.Definition {
		if q.IsStream() && !suitsStreams(key) || !q.IsStream() && IsStreamKey(key) {
			return false
		}
	}
	return true
}

func (q *Queue) checkStream() error {
	invalid := func(property string) error {
		return errs.New(errs.Invalid, "invalid property '%s' for %s", property, q.resource())
	}
	switch {
	case q.AutoDelete:
		return invalid("auto-delete")
	case q.Exclusive():
		return invalid("exclusive-owner")
	case !q.Durable:
		return invalid("non-durable")
	}
	for _, argument := range queueArguments {
		if _, present := q.Arguments[argument.name]; present && !suitsStreams(strings.TrimPrefix(argument.name, "x-")) {
			return q.notForType(argument.name)
		}
	}
	for _, key := range slices.Concat(orderingKeys, streamKeys) {
		switch value, present := q.Arguments["x-"+key]; {
		case !present:
		case IsOrderingKey(key):
			return q.notForType("x-" + key)
		case policyKeys[key].check(value) != "":
			return q.resource().invalid("x-"+key, expecting(policyKeys[key].check)(value))
		}
	}
	return nil
}

func (q *Queue) notForType(argument string) error {
	return errs.New(errs.Invalid, "invalid arg '%s' for %s of queue type rabbit_%s_queue", argument, q.resource(), queueType(q.Arguments))
}

func (q *Queue) checkSameStream(d DeclareQueue) error {
	for _, key := range streamKeys {
		if err := q.resource().sameArgument("x-"+key, d.Arguments, q.Arguments); err != nil && q.IsStream() {
			return err
		}
	}
	return nil
}

// streamBehaviour puts the policy first, as RabbitMQ does, so that retention can be lengthened too.
func (q *Queue) streamBehaviour() Behaviour {
	setting := func(key string) any {
		if value, present := q.Policy.Definition[key]; present {
			return value
		}
		return q.Arguments["x-"+key]
	}
	s := queue.Settings{Stream: true, KeepTransient: true, Paused: q.Paused, MaxLengthBytes: limit(setting("max-length-bytes")), SegmentBytes: limit(setting(segmentBytes))}
	if text, ok := setting(maxAge).(string); ok {
		s.MaxAge = queue.LimitOf(ParseAge(text))
	}
	return Behaviour{Settings: s, GroupSize: q.sizeAsked()}
}
