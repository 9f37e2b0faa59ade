// Package message is a message as the broker handles it, in any protocol.
//
// A message is stored as it came, tagged with its protocol. Routing, dead letters and search read it
// through its View, so they never look at the tag. Read message.go, then stored.go.
// from10.go and to10.go convert between the two AMQPs, for a consumer of the other.
package message

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Protocol says how a message's properties are encoded. The values are stored, and fit in four bits.
type Protocol uint8

const (
	// AMQP091 is the flags and property list of a content header.
	AMQP091 Protocol = iota
	// AMQP10 is the sections before the body. A body of one data section and no footer is its content, and the
	// properties then end with that section's beginning. Any other stays encoded. It needs the second format level.
	AMQP10
	// MQTT is properties of AMQP091, after what only an MQTT subscriber gets: see mqtt.go. It needs the second format level.
	MQTT
	protocols
)

// The delivery modes of a View.
const (
	Transient  = 1
	Persistent = 2
)

// Message is what a client publishes or receives. Its slices are views, and are read-only.
type Message struct {
	Protocol      Protocol
	Exchange, Key []byte
	Properties    []byte // nil for none
	Body          []byte
}

// View is a message's properties and headers, whatever its protocol. It has the shape of those of
// AMQP 0-9-1, in whose terms RabbitMQ defines routing and dead letters.
type View = amqp.Properties

// View decodes the properties. It cannot fail for a message that was accepted, and allocates nothing for AMQP091.
func (m *Message) View() (View, error) {
	if m.Protocol == AMQP10 {
		return m.view10()
	}
	if m.Protocol == MQTT {
		_, _, shared := m.CutMQTT()
		return amqp.ParseProperties(shared)
	}
	if m.Properties == nil {
		return View{}, nil
	}
	return amqp.ParseProperties(m.Properties)
}

// SetView replaces the properties with those of a changed view. A message whose protocol cannot take the change becomes one of AMQP091.
func (m *Message) SetView(v *View) {
	if m.Protocol == AMQP10 && m.setView10(v) {
		return
	}
	if m.Protocol == MQTT {
		_, _, shared := m.CutMQTT()
		m.Properties = v.Append(slices.Clip(m.Properties[:len(m.Properties)-len(shared)]))
		return
	}
	m.Body, _ = m.content(false)
	m.Protocol, m.Properties = AMQP091, v.Append(nil)
}

// Size is the number of bytes that the message refers to.
func (m *Message) Size() int { return len(m.Exchange) + len(m.Key) + len(m.Properties) + len(m.Body) }

// CopyTo returns a copy in buffer, which must have room for Size bytes.
func (m *Message) CopyTo(buffer []byte) Message {
	put := func(part []byte) []byte {
		if part == nil {
			return nil
		}
		n := copy(buffer, part)
		part, buffer = buffer[:n:n], buffer[n:]
		return part
	}
	return Message{m.Protocol, put(m.Exchange), put(m.Key), put(m.Properties), put(m.Body)}
}

// Clone returns a copy that shares no memory with m.
func (m *Message) Clone() Message { return m.CopyTo(make([]byte, m.Size())) }
