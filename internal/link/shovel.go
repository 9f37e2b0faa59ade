package link

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Shovel moves messages from a queue, or copies them from an exchange, to a queue or an exchange.
type Shovel struct {
	Source, Destination ShovelEnd
	Prefetch            int
	ConsumerArguments   amqp.Table
	AckMode             AckMode
	// ReconnectDelay is the longest pause between two attempts. With zero there is only one.
	ReconnectDelay time.Duration
	// The shovel deletes itself after this many messages, or after as many as its queue had at its start.
	DeleteAfter            queue.Limit
	DeleteAfterQueueLength bool
	// Properties replace those of each message.
	Properties                     amqp.Properties
	Changes                        message.Changes // take their place at a destination of AMQP 1.0
	ForwardHeader, TimestampHeader bool
}

// ShovelEnd is a queue, or an exchange and a key. A destination takes what it leaves out from each message.
type ShovelEnd struct {
	URIs           []URI
	Protocol       string
	Address        string // takes the place of all the rest in AMQP 1.0
	Queue          string
	QueueArguments amqp.Table
	// Predeclared has the shovel wait for a queue that is missing, and not declare it.
	Predeclared   bool
	Exchange, Key *string
}

// ReadShovel reads a parameter of the shovel component.
func ReadShovel(p *topology.Parameter) (Shovel, error) {
	v, err := parse(p.Value)
	if err != nil {
		return Shovel{}, err
	}
	if v.Bool("internal", false) {
		return Shovel{}, fmt.Errorf("internal marks a shovel of RabbitMQ's own making, %w", ErrUnsupported)
	}
	s := Shovel{
		Source: v.shovelEnd("src"), Destination: v.shovelEnd("dest"),
		Prefetch: v.prefetch(v.either("src-prefetch-count", "prefetch-count"), defaultPrefetch), ConsumerArguments: v.Table("src-consumer-args"),
		AckMode: v.ackMode(OnConfirm), ReconnectDelay: v.reconnectDelay(defaultReconnectDelay),
		ForwardHeader:   v.Bool(v.either("dest-add-forward-headers", "add-forward-headers"), false),
		TimestampHeader: v.Bool(v.either("dest-add-timestamp-header", "add-timestamp-header"), false),
	}
	if s.Destination.Protocol == AMQP10 {
		s.Changes = v.changes()
	} else {
		properties := v.Object.Object(v.either("dest-publish-properties", "publish-properties"))
		s.Properties = properties.Properties()
		_ = value{properties}.finish() // It reports to v.
	}
	switch from, to := s.Source, s.Destination; {
	case from.Protocol == AMQP10:
		if to.Address == "" && to.Queue == "" && to.Exchange == nil {
			v.Fail("dest-queue", "or dest-exchange must be given, since a message of AMQP 1.0 has no exchange of its own")
		}
	case from.Queue == "" && from.Exchange == nil:
		v.Fail("src-queue", "or src-exchange must be given")
	case from.Exchange != nil && *from.Exchange == "":
		v.Fail("src-exchange", "is the default exchange, to which nothing can be bound")
	}
	s.readDeleteAfter(v)
	return s, v.finish()
}

func (v value) shovelEnd(side string) ShovelEnd {
	protocol := v.choice(side+"-protocol", "amqp091", "amqp091", AMQP10, "local")
	if protocol == AMQP10 {
		return v.shovelEnd10(side)
	}
	end := ShovelEnd{
		URIs: v.uris(side + "-uri"), Protocol: protocol,
		Queue: v.name(side+"-queue", ""), QueueArguments: v.Table(side + "-queue-args"), Predeclared: v.Bool(side+"-predeclared", false),
		Exchange: v.optionalName(side + "-exchange"), Key: v.optionalName(side + "-exchange-key"),
	}
	switch {
	case end.Queue != "" && end.Exchange != nil:
		v.Fail(side+"-queue", "and %s-exchange cannot stand together: keep one", side)
	case end.Queue == "" && v.Has(side+"-queue"):
		v.Fail(side+"-queue", "is empty")
	}
	for i := range end.URIs {
		uri := &end.URIs[i]
		if uri.VHost = cmp.Or(uri.VHost, topology.DefaultVHost); end.Protocol == "local" {
			*uri = URI{VHost: uri.VHost, shown: uri.shown}
		}
	}
	return end
}

func (s *Shovel) readDeleteAfter(v value) {
	switch key := v.either("src-delete-after", "delete-after"); v.Word(key, "never") {
	case "never":
		return
	case "queue-length":
		if s.DeleteAfterQueueLength = true; s.Source.Protocol == AMQP10 {
			v.Fail(key, "is queue-length, which AMQP 1.0 cannot ask for")
		}
	default:
		s.DeleteAfter = queue.LimitOf(uint64(v.number(key, 0, 0, math.MaxInt64)))
		if s.AckMode == NoAck {
			v.Fail(key, "is a count, which the ack-mode no-ack cannot keep to")
		}
	}
}
