package broker

import (
	"bytes"
	"strconv"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Filter picks messages by all of its conditions. With only States it picks every one in them.
type Filter struct {
	States   queue.State
	Contains []byte // in the body
	// RoutingKey is a message's key or, of a dead letter, one that it had when it died.
	RoutingKey               *string
	MessageID, CorrelationID *string
	// OrderKey and Tenant are the text that the queue orders or shares a message by.
	OrderKey, Tenant *string
	// Headers gives each header's value as text, or nil to ask only that it be present.
	Headers map[string]*string
	// From is where the search of a stream begins.
	From *Position
}

func (f *Filter) readsPayload() bool {
	return len(f.Contains) > 0 || f.RoutingKey != nil || f.MessageID != nil || f.CorrelationID != nil || len(f.Headers) > 0 ||
		f.OrderKey != nil || f.Tenant != nil
}

// suits refuses a condition that no message of the queue could meet.
func (f *Filter) suits(q *topology.Queue) error {
	switch s := &q.Behaviour.Settings; {
	case f.From != nil && !s.Stream:
		return errs.New(errs.Invalid, "%s is not a stream, so its messages have no offsets", describe(q))
	case f.OrderKey != nil && s.OrderBy == "":
		return errs.New(errs.Invalid, "%s has no x-order-by, so its messages have no order key", describe(q))
	case f.Tenant != nil && s.ShareBy == "":
		return errs.New(errs.Invalid, "%s has no x-share-by, so its messages have no tenant", describe(q))
	}
	return nil
}

func (f *Filter) passes(m *message.Message, s *queue.Settings) bool {
	if payload, _ := m.Payload(); !bytes.Contains(payload, f.Contains) {
		return false
	}
	properties, _ := m.View()
	is := func(want *string, value []byte) bool { return want == nil || *want == string(value) }
	if !is(f.MessageID, properties.MessageID) || !is(f.CorrelationID, properties.CorrelationID) ||
		!is(f.RoutingKey, m.Key) && !parseDeaths(properties.Headers).hadKey(*f.RoutingKey) {
		return false
	}
	if !is(f.OrderKey, s.OrderBy.Text(m)) || !is(f.Tenant, s.ShareBy.Text(m)) {
		return false
	}
	for name, want := range f.Headers {
		if value, present := properties.Header(name); !present || want != nil && !spells(*want, value) {
			return false
		}
	}
	return true
}

// spells reports whether a person would take the text for the value: 1200000, 1200000.0 and 1.2e6 are one double.
func spells(text string, value any) bool {
	switch v := value.(type) {
	case float64:
		typed, err := strconv.ParseFloat(text, 64)
		return err == nil && typed == v
	case float32:
		typed, err := strconv.ParseFloat(text, 32)
		return err == nil && float32(typed) == v
	}
	return text == amqp.Describe(value)
}
