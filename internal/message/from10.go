package message

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// The names by which RabbitMQ carries what one protocol has no place for.
const (
	// EncodedType is the type of a message whose body is AMQP 1.0 sections.
	EncodedType = "amqp-1.0"
	// LongIDHeader has a message id that the property cannot hold.
	LongIDHeader = "x-message-id"
	// LongCorrelationHeader is the same for a correlation id.
	LongCorrelationHeader = "x-correlation-id"
	// ReplyTopicHeader has MQTT's response topic, as a routing key.
	ReplyTopicHeader = "x-reply-to-topic"

	typeAnnotation   = "x-basic-type"
	ccAnnotation     = "x-cc"
	deathsAnnotation = "x-opt-deaths"
	queuePrefix      = "/queues/"
	uuidPrefix       = "urn:uuid:"
	// lastSecond ends the year 9999. Clients fail on a later timestamp.
	lastSecond = 253_402_300_799
)

// ParseAMQP10 checks an encoded message, and returns views of it. It drops the delivery annotations.
func ParseAMQP10(encoded []byte) (Message, error) {
	s, err := amqp10.Parse(encoded)
	if err != nil {
		return Message{}, err
	}
	body := s.Body
	if data, ok := amqp10.Data(body); ok {
		body = data
	}
	m := Message{Protocol: AMQP10, Properties: encoded[:len(encoded)-len(body)], Body: body}
	if !s.DeliveryAnnotations.IsNull() {
		header, _ := s.ParseHeader()
		m.Properties = append(amqp10.AppendMapSection(header.Append(nil), amqp10.SectionAnnotations, s.Annotations), s.Bare[:len(s.Bare)-len(body)]...)
	}
	return m, nil
}

// As091 returns the message as a client of AMQP 0-9-1 gets it.
func (m *Message) As091() Message {
	if m.Protocol == AMQP091 {
		return *m
	}
	view, _ := m.View()
	body, _ := m.content(false)
	return Message{Exchange: m.Exchange, Key: m.Key, Properties: view.Append(nil), Body: body}
}

// Payload is the body for people, and for protocols whose clients cannot decode AMQP 1.0: a value
// that is text or binary is given bare. It reports whether the result is still encoded.
func (m *Message) Payload() (payload []byte, encoded bool) { return m.content(true) }

func (m *Message) content(bareValues bool) (content []byte, encoded bool) {
	if m.Protocol != AMQP10 {
		return m.Body, false
	}
	if s, _ := amqp10.ParseHead(m.Properties); len(s.Body) > 0 {
		return m.Body, false
	}
	for section := range amqp10.BodySections(m.Body) {
		kind := section.Kind()
		if encoded = section.Descriptor() != amqp10.SectionData && (!bareValues || kind != amqp10.KindNull && kind != amqp10.KindBinary && kind != amqp10.KindString); encoded {
			content = section.Append(content)
		} else {
			content = append(content, section.Bytes()...)
		}
	}
	return content, encoded
}

var errUserID = errors.New("its user-id is not binary, or is longer than any user's name")

func (m *Message) view10() (v View, _ error) {
	s, err := amqp10.ParseHead(m.Properties)
	if err != nil {
		return v, err
	}
	header, err := s.ParseHeader()
	if v.Flags, v.DeliveryMode = amqp.FlagDeliveryMode, Transient; header.Durable {
		v.DeliveryMode = Persistent
	}
	if header.Priority.Set {
		v.Flags, v.Priority = v.Flags|amqp.FlagPriority, uint8(header.Priority.Value)
	}
	if header.TTL.Set {
		v.Flags, v.Expiration = v.Flags|amqp.FlagExpiration, strconv.AppendUint(nil, uint64(header.TTL.Value), 10)
	}
	c := viewer{view: &v}
	c.addApplicationProperties(s.ApplicationProperties)
	c.addAnnotations(s.Annotations)
	if !s.Properties.IsNull() && err == nil {
		err = c.addProperties(s.Properties)
	}
	if len(c.headers) > 0 {
		v.SetHeaders(c.headers)
	}
	if len(s.Body) == 0 {
		for first := range amqp10.BodySections(m.Body) {
			if first.Descriptor() != amqp10.SectionData {
				c.setShort(amqp.FlagType, &v.Type, []byte(EncodedType))
			}
			break
		}
	}
	return v, err
}

// viewer fills in the view of an AMQP 1.0 message.
type viewer struct {
	view    *View
	headers amqp.Table
}

func (c *viewer) setHeader(name string, value any) {
	if c.headers == nil {
		c.headers = amqp.Table{}
	}
	if len(name) <= amqp.MaxShortString {
		c.headers[name] = value
	}
}

func (c *viewer) setShort(flag uint16, field *[]byte, value []byte) bool {
	fits := value != nil && len(value) <= amqp.MaxShortString
	if fits {
		c.view.Flags, *field = c.view.Flags|flag, value
	}
	return fits
}

func (c *viewer) addApplicationProperties(section amqp10.Value) {
	for key, value := range section.Entries() {
		// Only the annotation names further routing keys.
		if name := nameOf(key); value.Kind() < amqp10.KindList || name != "CC" && name != "BCC" {
			c.setHeader(name, FieldOf(value))
		}
	}
}

func (c *viewer) addAnnotations(section amqp10.Value) {
	for key, value := range section.Entries() {
		switch name, several := key.Text(), value.Kind() == amqp10.KindList || value.Kind() == amqp10.KindArray; {
		case name == typeAnnotation && c.setShort(amqp.FlagType, &c.view.Type, value.Bytes()):
		case name == ccAnnotation && several:
			c.setHeader("CC", FieldOf(value))
		case name == deathsAnnotation && several:
			c.setHeader("x-death", deathsField(value))
		case strings.HasPrefix(name, "x-"):
			c.setHeader(nameOf(key), FieldOf(value))
		}
	}
}

func (c *viewer) addProperties(section amqp10.Value) error {
	var p [amqp10.PropertyCount]amqp10.Value
	section.Fields(p[:])
	v := c.view
	c.setID(amqp.FlagMessageID, &v.MessageID, LongIDHeader, p[amqp10.MessageID])
	c.setID(amqp.FlagCorrelationID, &v.CorrelationID, LongCorrelationHeader, p[amqp10.CorrelationID])
	c.setShort(amqp.FlagContentType, &v.ContentType, p[amqp10.ContentType].Bytes())
	c.setShort(amqp.FlagContentEncoding, &v.ContentEncoding, p[amqp10.ContentEncoding].Bytes())
	c.setShort(amqp.FlagAppID, &v.AppID, p[amqp10.GroupID].Bytes())
	if replyTo := p[amqp10.ReplyTo].Bytes(); replyTo != nil {
		if escaped, ok := strings.CutPrefix(string(replyTo), queuePrefix); ok {
			if name, err := url.PathUnescape(escaped); err == nil {
				replyTo = []byte(name)
			}
		}
		c.setShort(amqp.FlagReplyTo, &v.ReplyTo, replyTo)
	}
	if ms, ok := p[amqp10.CreationTime].Signed(); ok && 0 <= ms && ms/1000 <= lastSecond {
		v.Flags, v.Timestamp = v.Flags|amqp.FlagTimestamp, uint64(ms/1000)
	}
	// It is checked through the view, so none may pass by that. Some clients send an empty one for none.
	switch user := p[amqp10.UserID]; {
	case user.IsNull(), user.Bytes() != nil && len(user.Bytes()) == 0:
	case !c.setShort(amqp.FlagUserID, &v.UserID, user.Bytes()):
		return errUserID
	}
	return nil
}

func (c *viewer) setID(flag uint16, field *[]byte, header string, id amqp10.Value) {
	if id.IsNull() {
		return
	}
	text := id.Bytes()
	if kind := id.Kind(); kind != amqp10.KindString && kind != amqp10.KindSymbol && kind != amqp10.KindBinary {
		text = []byte(amqp.Describe(FieldOf(id)))
	}
	if id.Kind() == amqp10.KindBinary || !c.setShort(flag, field, text) {
		c.setHeader(header, string(text))
	}
}

// nameOf makes the key of a map the name of a field, which clients expect to be UTF-8.
func nameOf(key amqp10.Value) string {
	if key.Kind() >= amqp10.KindList {
		return ""
	}
	return strings.ToValidUTF8(amqp.Describe(FieldOf(key)), "?")
}

// TableOf converts a map. It leaves out an entry whose name is too long for a table.
func TableOf(entries amqp10.Value) amqp.Table {
	table := amqp.Table{}
	for key, value := range entries.Entries() {
		if name := nameOf(key); len(name) <= amqp.MaxShortString {
			table[name] = FieldOf(value)
		}
	}
	return table
}

// FieldOf converts any value to one that every client of AMQP 0-9-1 can read.
func FieldOf(v amqp10.Value) any {
	n, fits := v.Signed()
	switch v.Kind() {
	case amqp10.KindBool:
		return v.Bool()
	case amqp10.KindUbyte:
		return uint8(n)
	case amqp10.KindUshort:
		return uint16(n)
	case amqp10.KindUint:
		return uint32(n)
	case amqp10.KindByte:
		return int8(n)
	case amqp10.KindShort:
		return int16(n)
	case amqp10.KindInt:
		return int32(n)
	case amqp10.KindLong, amqp10.KindUlong:
		if large, _ := v.Unsigned(); !fits {
			return strconv.FormatUint(large, 10)
		}
		return n
	case amqp10.KindTimestamp:
		if n < 0 || n/1000 > lastSecond {
			return n
		}
		return amqp.Timestamp(n / 1000)
	case amqp10.KindFloat, amqp10.KindDouble:
		return floatField(v)
	case amqp10.KindChar:
		char, _ := v.Unsigned()
		return string(rune(char))
	case amqp10.KindUUID:
		b := v.Bytes()
		return fmt.Sprintf("%s%x-%x-%x-%x-%x", uuidPrefix, b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	case amqp10.KindBinary, amqp10.KindString, amqp10.KindSymbol, amqp10.KindDecimal:
		return v.Text()
	case amqp10.KindList, amqp10.KindArray:
		array := []any{}
		for element := range v.Elements() {
			array = append(array, FieldOf(element))
		}
		return array
	case amqp10.KindMap:
		return TableOf(v)
	}
	return nil
}

// floatField gives as text what is no number. RabbitMQ never sends such a float, so clients are not ready for one.
func floatField(v amqp10.Value) any {
	switch f, _ := v.Float(); {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return fmt.Sprint(f)
	case v.Kind() == amqp10.KindFloat:
		return float32(f)
	default:
		return f
	}
}
