package message

import (
	"bytes"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// The bounds of what consumers may add to one message: its bytes, and the number of annotations.
const (
	MaxAnnotations     = 16 << 10
	MaxAnnotationCount = 256
)

// setView10 reports false, and changes nothing, if the view differs in the part that AMQP 1.0 forbids to change.
func (m *Message) setView10(v *View) bool {
	old, _ := m.View()
	header, whole := headerOf(v)
	if !whole || !bytes.Equal(bareOf(old), bareOf(*v)) {
		return false
	}
	before, _ := amqp.DecodeTable(old.Headers)
	after, _ := amqp.DecodeTable(v.Headers)
	var set []amqp10.Value
	for name, field := range entries(before) {
		if _, kept := after[name]; !kept {
			key, _, ok := annotationOf(name, field)
			if !ok {
				return false
			}
			set = append(set, key, amqp10.Value{})
		}
	}
	for name, field := range entries(after) {
		if earlier, had := before[name]; !had || !amqp.Equal(earlier, field) {
			key, value, ok := annotationOf(name, field)
			if !ok {
				return false
			}
			set = append(set, key, value)
		}
	}
	m.rewrite10(&header, distinct(set))
	return true
}

// bareOf encodes the properties that are neither headers nor, in AMQP 1.0, in the header.
func bareOf(v View) []byte {
	v.Flags &^= amqp.FlagHeaders | amqp.FlagDeliveryMode | amqp.FlagPriority | amqp.FlagExpiration
	return v.Append(nil)
}

func (m *Message) rewrite10(header *amqp10.MessageHeader, annotations []amqp10.Value) {
	s, _ := amqp10.ParseHead(m.Properties)
	m.Properties = append(amqp10.AppendMapSection(header.Append(nil), amqp10.SectionAnnotations, s.Annotations, annotations...), s.Bare...)
}

// Annotate adds the entries of a map to the message's annotations, or to its headers.
func (m *Message) Annotate(annotations amqp10.Value) {
	if m.Protocol != AMQP10 {
		view, _ := m.View()
		view.SetHeaders(TableOf(annotations))
		m.SetView(&view)
		return
	}
	s, _ := amqp10.ParseHead(m.Properties)
	header, _ := s.ParseHeader()
	var set []amqp10.Value
	for key, value := range annotations.Entries() {
		set = append(set, key, value)
	}
	m.rewrite10(&header, set)
}

// MergeAnnotations returns the encoded map of earlier annotations, which may be empty, and later ones.
func MergeAnnotations(earlier []byte, later amqp10.Value) []byte {
	old, _, _ := amqp10.Decode(earlier)
	var set []amqp10.Value
	for key, value := range later.Entries() {
		set = append(set, key, value)
	}
	return amqp10.AppendMapSection(nil, amqp10.SectionAnnotations, old, set...)
}

// Annotated returns a stored message with what MergeAnnotations made. They are left out if a client could not receive the result.
func Annotated(stored, annotations []byte) []byte {
	var s Stored
	added, _, err := amqp10.Decode(annotations)
	if err != nil || s.Decode(stored) != nil {
		return stored
	}
	if s.Annotate(added); !s.Deliverable() {
		return stored
	}
	return append(s.AppendHead(nil), s.Body...)
}
