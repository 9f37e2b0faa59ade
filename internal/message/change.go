package message

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// Changes is what a shovel sets in a message of AMQP 1.0. Null leaves a property as it is. The lists are keys and values in turn.
type Changes struct {
	Properties                         [amqp10.PropertyCount]amqp10.Value
	Annotations, ApplicationProperties []amqp10.Value
}

// Change makes the message one of AMQP10. Its bare part stays byte for byte, unless the changes are to that.
func (m *Message) Change(c *Changes) {
	if m.Protocol != AMQP10 {
		m.Protocol, m.Properties = AMQP10, m.head10()
	}
	s, _ := amqp10.ParseHead(m.Properties)
	header, _ := s.ParseHeader()
	if len(c.ApplicationProperties) == 0 && !slices.ContainsFunc(c.Properties[:], func(v amqp10.Value) bool { return !v.IsNull() }) {
		m.rewrite10(&header, c.Annotations)
		return
	}
	var properties [amqp10.PropertyCount]amqp10.Value
	s.Properties.Fields(properties[:])
	for i, v := range c.Properties {
		if !v.IsNull() {
			properties[i] = v
		}
	}
	head := amqp10.AppendMapSection(header.Append(nil), amqp10.SectionAnnotations, s.Annotations, c.Annotations...)
	head = amqp10.Described(amqp10.SectionProperties, amqp10.List(properties[:]...)).Append(head)
	m.Properties = append(amqp10.AppendMapSection(head, amqp10.SectionApplicationProperties, s.ApplicationProperties, c.ApplicationProperties...), s.Body...)
}
