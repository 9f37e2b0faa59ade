package topology

import (
	"cmp"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

const (
	queueTypeArgument = "x-queue-type"
	classic           = "classic"
	quorum            = "quorum"
)

// What the type quorum selects, as in RabbitMQ 4.3. Arguments override each.
const (
	quorumDeliveryLimit   = 20
	quorumMaxPriority     = 31
	quorumDefaultPriority = 4
)

const (
	defaultRetryMin = 1000 // milliseconds
	// A deduplicating queue remembers this many keys, each in memory on every replica.
	defaultDeduplicationSize = 100_000
	maxDeduplicationSize     = 1_000_000
)

var retryTypes = []string{"disabled", "all", "failed", "returned"}

// DeriveBehaviour validates the queue's arguments and returns what they amount to under q.Policy.
func (q *Queue) DeriveBehaviour() (*Behaviour, error) {
	b, err := q.behaviour()
	slot := &recentBehaviours[maphash.Comparable(behaviourSeed, b)%uint64(len(recentBehaviours))]
	if known := slot.Load(); known != nil && *known == b {
		return known, err
	}
	own := new(b)
	slot.Store(own)
	return own, err
}

// recentBehaviours lets queues that are alike share one. It is more than half of a queue's memory, and a voter has two tables.
var (
	recentBehaviours [256]atomic.Pointer[Behaviour]
	behaviourSeed    = maphash.MakeSeed()
)

func (q *Queue) behaviour() (Behaviour, error) {
	if q.suitsMQTTType() {
		return q.mqttBehaviour(), nil
	}
	if err := q.checkArguments(); err != nil {
		return Behaviour{}, err
	}
	if queueType(q.Arguments) == StreamType {
		return q.streamBehaviour(), nil
	}
	b := Behaviour{Quorum: queueType(q.Arguments) == quorum}
	_, namesExchange, err := q.resource().nameArgument(q.Arguments, "x-dead-letter-exchange")
	if err != nil {
		return Behaviour{}, err
	}
	if _, namesKey := q.Arguments["x-dead-letter-routing-key"]; namesKey && !namesExchange {
		return Behaviour{}, q.resource().invalid("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined")
	}

	arguments := q.argumentsUnderPolicy()
	b.Settings = settings(arguments, b.Quorum)
	if b.Settings.AutoDelete = q.AutoDelete; q.Format >= format.Second {
		setOrdering(&b.Settings, arguments)
		b.GroupSize = q.sizeAsked()
	}
	if q.Protected {
		b.Settings.AutoDelete, b.Settings.Expires = false, queue.Limit{}
	}
	b.Settings.Paused = q.Paused
	_, choseLimit := arguments["x-delivery-limit"]
	b.Settings.ParkOverLimit = b.Quorum && !choseLimit && q.Format >= format.Second
	b.DeadLetterExchange, b.Settings.DeadLetters = arguments["x-dead-letter-exchange"].(string)
	if b.Settings.DeadLetters {
		b.DeadLetterKey, b.HasDeadLetterKey = arguments["x-dead-letter-routing-key"].(string)
	}
	timeout := limit(arguments["x-consumer-timeout"])
	b.ConsumerTimeout, b.HasConsumerTimeout = time.Duration(timeout.Value)*time.Millisecond, timeout.Set
	return b, nil
}

func settings(arguments amqp.Table, quorum bool) queue.Settings {
	s := queue.Settings{
		MessageTTL:           limit(arguments["x-message-ttl"]),
		Expires:              limit(arguments["x-expires"]),
		MaxLength:            limit(arguments["x-max-length"]),
		MaxLengthBytes:       limit(arguments["x-max-length-bytes"]),
		SingleActiveConsumer: arguments["x-single-active-consumer"] == true,
	}
	if quorum {
		s.KeepTransient = true
		s.DeliveryLimit = queue.LimitOf(quorumDeliveryLimit)
		s.MaxPriority, s.DefaultPriority = quorumMaxPriority, quorumDefaultPriority
	}
	if value, present := arguments["x-delivery-limit"]; present {
		s.DeliveryLimit = limit(value)
	}
	if highest, present := amqp.Integer(arguments["x-max-priority"]); present {
		s.MaxPriority, s.DefaultPriority = uint8(highest), 0
	}
	switch arguments["x-overflow"] {
	case "reject-publish":
		s.Overflow = queue.RejectPublish
	case "reject-publish-dlx":
		s.Overflow = queue.RejectPublishDLX
	}
	setRetry(&s, arguments)
	if arguments["x-message-deduplication"] == true {
		s.DeduplicationSize = uint32(cmp.Or(limit(arguments["x-cache-size"]).Value, defaultDeduplicationSize))
		s.DeduplicationTTL = limit(arguments["x-cache-ttl"])
	}
	return s
}

// setRetry takes a minimum without a type for "all", as LavinMQ does.
func setRetry(s *queue.Settings, arguments amqp.Table) {
	kind, _ := arguments["x-delayed-retry-type"].(string)
	least := limit(arguments["x-delayed-retry-min"])
	if kind == "disabled" || kind == "" && !least.Set {
		return
	}
	s.RetryFailed, s.RetryReturned = kind != "returned", kind != "failed"
	s.RetryMin = cmp.Or(least, queue.LimitOf(defaultRetryMin))
	s.RetryMax, s.RetryMultiplier = limit(arguments["x-delayed-retry-max"]), limit(arguments["x-delayed-retry-multiplier"])
}

// limit takes an absent or negative value for no bound.
func limit(value any) queue.Limit {
	if n, ok := amqp.Integer(value); ok && n >= 0 {
		return queue.LimitOf(uint64(n))
	}
	return queue.Limit{}
}

// queueType returns the type as declared, which is a string only in a valid declaration.
func queueType(arguments amqp.Table) any {
	if value, present := arguments[queueTypeArgument]; present {
		return value
	}
	return classic
}

// Type is the queue's, by RabbitMQ's name.
func (q *Queue) Type() string {
	switch {
	case q.Behaviour.Quorum:
		return quorum
	case q.IsStream():
		return StreamType
	case q.IsStore():
		return StoreType
	case q.Behaviour.Relay:
		return RelayType
	}
	return classic
}
