package message

import (
	"encoding/hex"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// Handover is what a client of AMQP 1.0 is told of a message's way to it.
type Handover struct {
	Redelivered bool
	Failures    uint32
	// Annotations are added to those of the message: keys and values in turn.
	Annotations []amqp10.Value
}

// The annotations that say how a message was routed.
var (
	ExchangeAnnotation = amqp10.Symbol("x-exchange")
	KeyAnnotation      = amqp10.Symbol("x-routing-key")
)

// AppendAMQP10 appends all of the message that precedes its Body. Of one that came in that protocol,
// only the header and the annotations are written anew.
func (m *Message) AppendAMQP10(dst []byte, h Handover) []byte {
	properties := m.Properties
	if m.Protocol != AMQP10 {
		properties = m.head10()
	}
	s, _ := amqp10.ParseHead(properties) // It was checked when it was published.
	header, _ := s.ParseHeader()
	header.FirstAcquirer, header.DeliveryCount = !h.Redelivered, h.Failures
	return append(amqp10.AppendMapSection(header.Append(dst), amqp10.SectionAnnotations, s.Annotations, h.Annotations...), s.Bare...)
}

// head10 converts the properties of a message of another protocol.
func (m *Message) head10() []byte {
	v, _ := m.View()
	header, _ := headerOf(&v)
	encoded := string(v.Type) == EncodedType && len(m.Body) > 0 && amqp10.CheckBody(m.Body) == nil
	headers, _ := amqp.DecodeTable(v.Headers)
	if v.Flags&amqp.FlagType != 0 && !encoded {
		headers[typeAnnotation] = string(v.Type)
	}
	var replyTo string
	if key, isText := headers[ReplyTopicHeader].(string); isText && m.Protocol == MQTT {
		replyTo = ExchangeAddress(string(m.Exchange)) + Escape(key)
	} else if v.Flags&amqp.FlagReplyTo != 0 {
		replyTo = QueueAddress(string(v.ReplyTo))
	}
	var annotations, application []amqp10.Value
	for name, field := range entries(headers) {
		if key, value, ok := annotationOf(name, field); ok {
			annotations = append(annotations, key, value)
		} else if value = ValueOf(field); value.Kind() < amqp10.KindList { // The standard allows no more.
			application = append(application, amqp10.String(name), value)
		}
	}
	head := amqp10.AppendMapSection(header.Append(make([]byte, 0, len(m.Properties)+64)), amqp10.SectionAnnotations, amqp10.Map(distinct(annotations)...))
	head = amqp10.AppendMapSection(appendProperties(head, &v, replyTo), amqp10.SectionApplicationProperties, amqp10.Map(application...))
	if encoded {
		return head
	}
	return amqp10.AppendDataHead(head, len(m.Body))
}

// distinct drops the header that an annotation is made from, if the message has both.
func distinct(annotations []amqp10.Value) []amqp10.Value {
	for _, name := range [...]string{ccAnnotation, deathsAnnotation} {
		for i, seen := 0, false; i < len(annotations); i += 2 {
			if annotations[i].Is(name) && seen {
				annotations = slices.Delete(annotations, i, i+2)
			} else if annotations[i].Is(name) {
				seen = true
			}
		}
	}
	return annotations
}

// headerOf reports false if the expiration is too long for it.
func headerOf(v *View) (h amqp10.MessageHeader, whole bool) {
	h = amqp10.MessageHeader{Durable: v.DeliveryMode == Persistent, Priority: amqp10.Optional{Set: v.Flags&amqp.FlagPriority != 0, Value: uint32(v.Priority)}}
	if v.Flags&amqp.FlagExpiration == 0 {
		return h, true
	}
	ttl, err := strconv.ParseUint(strings.TrimLeft(string(v.Expiration), "+-"), 10, 32)
	h.TTL = amqp10.Optional{Set: err == nil, Value: uint32(ttl)}
	return h, err == nil
}

// annotationOf reports false for a header that belongs among the application properties.
func annotationOf(name string, field any) (key, value amqp10.Value, ok bool) {
	switch list, isList := field.([]any); {
	case name == "CC" && isList:
		return amqp10.Symbol(ccAnnotation), ValueOf(field), true
	case name == "x-death" && isList:
		return amqp10.Symbol(deathsAnnotation), deathsValue(list), true
	case strings.HasPrefix(name, "x-") && isASCII(name):
		return amqp10.Symbol(name), ValueOf(field), true
	}
	return key, value, false
}

func appendProperties(dst []byte, v *View, replyTo string) []byte {
	var p [amqp10.GroupID + 1]amqp10.Value
	count := 0
	set := func(field int, flag uint16, value func() amqp10.Value) {
		if v.Flags&flag != 0 {
			p[field], count = value(), field+1
		}
	}
	set(amqp10.MessageID, amqp.FlagMessageID, func() amqp10.Value { return idOf(v.MessageID) })
	set(amqp10.UserID, amqp.FlagUserID, func() amqp10.Value { return amqp10.Binary(v.UserID) })
	if replyTo != "" {
		p[amqp10.ReplyTo], count = amqp10.String(replyTo), amqp10.ReplyTo+1
	}
	set(amqp10.CorrelationID, amqp.FlagCorrelationID, func() amqp10.Value { return idOf(v.CorrelationID) })
	set(amqp10.ContentType, amqp.FlagContentType, func() amqp10.Value { return symbolOf(v.ContentType) })
	set(amqp10.ContentEncoding, amqp.FlagContentEncoding, func() amqp10.Value { return symbolOf(v.ContentEncoding) })
	if v.Timestamp <= lastSecond {
		set(amqp10.CreationTime, amqp.FlagTimestamp, func() amqp10.Value { return ValueOf(amqp.Timestamp(v.Timestamp)) })
	}
	set(amqp10.GroupID, amqp.FlagAppID, func() amqp10.Value { return amqp10.String(strings.ToValidUTF8(string(v.AppID), "?")) })
	if count == 0 {
		return dst
	}
	return amqp10.Described(amqp10.SectionProperties, amqp10.List(p[:count]...)).Append(dst)
}

// QueueAddress is how AMQP 1.0 names a queue.
func QueueAddress(name string) string { return queuePrefix + Escape(name) }

// ExchangeAddress is how it names an exchange, up to the routing key.
func ExchangeAddress(name string) string { return "/exchanges/" + Escape(name) + "/" }

// Escape percent-encodes all but the characters that URIs leave unreserved.
func Escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

func idOf(id []byte) amqp10.Value {
	const uuidLength = 36
	if text, ok := strings.CutPrefix(string(id), uuidPrefix); ok && len(text) == uuidLength {
		// Only if it comes back as it is.
		if raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", "")); err == nil && len(raw) == 16 && FieldOf(amqp10.UUID([16]byte(raw))) == string(id) {
			return amqp10.UUID([16]byte(raw))
		}
	}
	return TextValue(id)
}

func symbolOf(text []byte) amqp10.Value {
	return amqp10.Symbol(strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf {
			return '?'
		}
		return r
	}, string(text)))
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// TextValue is a string if the bytes are UTF-8 without a zero, and otherwise binary.
func TextValue(text []byte) amqp10.Value {
	if utf8.Valid(text) && !slices.Contains(text, 0) {
		return amqp10.String(text)
	}
	return amqp10.Binary(text)
}

// entries yields a table's fields by name, with names that are UTF-8 and distinct.
func entries(table amqp.Table) func(yield func(string, any) bool) {
	return func(yield func(string, any) bool) {
		var mended map[string]bool
		for _, name := range slices.Sorted(maps.Keys(table)) {
			valid := strings.ToValidUTF8(name, "?")
			if valid != name {
				if _, taken := table[valid]; taken || mended[valid] {
					continue
				}
				if mended == nil {
					mended = map[string]bool{}
				}
				mended[valid] = true
			}
			if !yield(valid, table[name]) {
				return
			}
		}
	}
}

// MapOf converts a table. Its names become strings, or symbols where they can.
func MapOf(table amqp.Table, symbols bool) amqp10.Value {
	var all []amqp10.Value
	for name, field := range entries(table) {
		key := amqp10.String(name)
		if symbols && isASCII(name) {
			key = amqp10.Symbol(name)
		}
		all = append(all, key, ValueOf(field))
	}
	return amqp10.Map(all...)
}

// ValueOf converts any field to a value that every client of AMQP 1.0 can read.
func ValueOf(field any) amqp10.Value {
	switch v := field.(type) {
	case bool:
		return amqp10.Bool(v)
	case uint8:
		return amqp10.Ubyte(v)
	case uint16:
		return amqp10.Ushort(v)
	case uint32:
		return amqp10.Uint(v)
	case int8:
		return amqp10.Byte(v)
	case int16:
		return amqp10.Short(v)
	case int32:
		return amqp10.Int(v)
	case int64:
		return amqp10.Long(v)
	case int:
		return amqp10.Long(int64(v))
	case float32:
		return amqp10.Float(v)
	case float64:
		return amqp10.Double(v)
	case amqp.Decimal: // Few clients have the standard's decimals.
		return amqp10.Double(float64(int32(v.Value)) / math.Pow10(int(v.Scale)))
	case amqp.Timestamp:
		if v > lastSecond {
			return amqp10.Ulong(uint64(v))
		}
		return amqp10.Timestamp(int64(v) * 1000)
	case string:
		return TextValue([]byte(v))
	case []byte:
		return amqp10.Binary(v)
	case []any:
		elements := make([]amqp10.Value, len(v))
		for i, element := range v {
			elements[i] = ValueOf(element)
		}
		return amqp10.List(elements...)
	case amqp.Table:
		return MapOf(v, true)
	}
	return amqp10.Value{}
}
