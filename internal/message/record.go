package message

import (
	"encoding/base64"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// A stream holds only messages of AMQP 1.0, since its clients decode what it stores. What that would lose goes into annotations.
const (
	// FilterValue is the header or annotation by which readers of a stream pick messages.
	FilterValue = "x-stream-filter-value"
	// StreamOffset is the one that tells them where a message stands.
	StreamOffset = "x-stream-offset"
	// nestedAnnotation has the headers that are tables or arrays, as the fields of a table. It is in Base64,
	// since the JavaScript stream client fails on an annotation that is binary.
	nestedAnnotation = "x-opt-nested-headers"
)

// AppendRecord appends all of a stream's record that precedes the Body, and returns its filter value, if it has one.
func (m *Message) AppendRecord(dst []byte) (head, filterValue []byte) {
	properties := m.Properties
	annotations := []amqp10.Value{ExchangeAnnotation, TextValue(m.Exchange), KeyAnnotation, TextValue(m.Key)}
	if m.Protocol != AMQP10 {
		properties = m.head10()
		if nested := m.nestedHeaders(); len(nested) > 0 {
			annotations = append(annotations, amqp10.Symbol(nestedAnnotation), amqp10.String(base64.StdEncoding.EncodeToString(nested)))
		}
	}
	s, _ := amqp10.ParseHead(properties) // It was checked when it was published.
	if !s.Header.IsNull() {
		dst = s.Header.Append(dst)
	}
	return append(amqp10.AppendMapSection(dst, amqp10.SectionAnnotations, s.Annotations, annotations...), s.Bare...), s.Annotations.Get(FilterValue).Bytes()
}

func (m *Message) nestedHeaders() []byte {
	view, _ := m.View()
	if len(view.Headers) == 0 {
		return nil
	}
	headers, _ := amqp.DecodeTable(view.Headers)
	for name, field := range headers {
		_, isTable := field.(amqp.Table)
		_, isArray := field.([]any)
		if _, _, annotated := annotationOf(name, field); annotated || !isTable && !isArray {
			delete(headers, name)
		}
	}
	return amqp.SetFields(nil, headers)
}

// OpenRecord returns a stream's record as a message, with its sections. One that no client could be given as
// it is becomes the body of a message without properties. One that came with no key gets the stream's name.
func OpenRecord(record, stream []byte) (Message, amqp10.Sections) {
	m, err := ParseAMQP10(record)
	s, _ := amqp10.ParseHead(m.Properties)
	if err != nil || !m.Deliverable() {
		return Message{Key: stream, Body: record}, amqp10.Sections{}
	}
	exchange, key := s.Annotations.Get(ExchangeAnnotation.Text()).Bytes(), s.Annotations.Get(KeyAnnotation.Text()).Bytes()
	if m.Key = stream; key != nil && len(key) <= MaxName && len(exchange) <= MaxName {
		m.Exchange, m.Key = exchange, key
	}
	return m, s
}

// RecordAs091 is As091 for what OpenRecord returns.
func (m *Message) RecordAs091(offset uint64) Message {
	view, _ := m.View()
	added := amqp.Table{}
	if text, _ := amqp.FindBytes(view.Headers, nestedAnnotation); len(text) > 0 {
		nested, _ := base64.StdEncoding.AppendDecode(nil, text)
		if headers, err := amqp.DecodeTable(nested); err == nil {
			added = headers
		}
	}
	added[StreamOffset] = int64(offset)
	view.Flags |= amqp.FlagHeaders
	view.Headers = amqp.SetFields(view.Headers, added, ExchangeAnnotation.Text(), KeyAnnotation.Text(), nestedAnnotation)
	body, _ := m.content(false)
	return Message{Exchange: m.Exchange, Key: m.Key, Properties: view.Append(nil), Body: body}
}
