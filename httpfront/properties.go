package httpfront

import (
	"fmt"
	"math"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
)

// maxPropertiesBytes keeps a message's properties within one frame, as they are from an AMQP client.
const maxPropertiesBytes = 127 << 10

// shortProperty is a property whose value is a short string.
type shortProperty struct {
	name  string
	flag  uint16
	value *[]byte
}

func shortProperties(p *amqp.Properties) []shortProperty {
	return []shortProperty{
		{"content_type", amqp.FlagContentType, &p.ContentType},
		{"content_encoding", amqp.FlagContentEncoding, &p.ContentEncoding},
		{"correlation_id", amqp.FlagCorrelationID, &p.CorrelationID},
		{"reply_to", amqp.FlagReplyTo, &p.ReplyTo},
		{"expiration", amqp.FlagExpiration, &p.Expiration},
		{"message_id", amqp.FlagMessageID, &p.MessageID},
		{"type", amqp.FlagType, &p.Type},
		{"user_id", amqp.FlagUserID, &p.UserID},
		{"app_id", amqp.FlagAppID, &p.AppID},
		{"cluster_id", amqp.FlagClusterID, &p.ClusterID},
	}
}

// describeProperties gives the encoded properties of a stored message RabbitMQ's names.
func describeProperties(encoded []byte) table {
	p, _ := amqp.ParseProperties(encoded) // They were checked when they were published.
	described := amqp.Table{}
	add := func(name string, flag uint16, value any) {
		if p.Flags&flag != 0 {
			described[name] = value
		}
	}
	for _, short := range shortProperties(&p) {
		add(short.name, short.flag, *short.value)
	}
	add("headers", amqp.FlagHeaders, decodeFields(p.Headers))
	add("delivery_mode", amqp.FlagDeliveryMode, p.DeliveryMode)
	add("priority", amqp.FlagPriority, p.Priority)
	add("timestamp", amqp.FlagTimestamp, p.Timestamp)
	return jsondoc.FromTable(described)
}

// decodeFields takes fields that have been checked before.
func decodeFields(fields []byte) amqp.Table {
	decoded, _ := amqp.DecodeTable(fields)
	return decoded
}

// readProperties undoes describeProperties. As in RabbitMQ, a field that is no property is left out.
func (r *request) readProperties(message *jsondoc.Object) []byte {
	o := message.Object("properties")
	var p amqp.Properties
	has := func(name string, flag uint16) bool {
		if o.Has(name) {
			p.Flags |= flag
		}
		return p.Flags&flag != 0
	}
	number := func(name string, flag uint16, most int64) (n int64) {
		if n = o.Int(name, 0); has(name, flag) && (n < 0 || n > most) {
			o.Fail(name, "is %d, expected 0 to %d", n, most)
		}
		return n
	}
	for _, short := range shortProperties(&p) {
		if value := o.Name(short.name, ""); has(short.name, short.flag) && len(value) > amqp.MaxShortString {
			o.Fail(short.name, "has %d bytes, expected at most %d", len(value), amqp.MaxShortString)
		} else {
			*short.value = []byte(value)
		}
	}
	if has("headers", amqp.FlagHeaders) {
		p.Headers = amqp.SetFields(nil, o.Table("headers"))
	}
	p.DeliveryMode = uint8(number("delivery_mode", amqp.FlagDeliveryMode, math.MaxUint8))
	p.Priority = uint8(number("priority", amqp.FlagPriority, math.MaxUint8))
	p.Timestamp = uint64(number("timestamp", amqp.FlagTimestamp, math.MaxInt64))
	if stray := o.Unread(); len(stray) > 0 {
		r.warn(fmt.Sprintf("%+.64q is not a property of AMQP, and was left out: put your own fields in headers", stray[0]))
	}
	encoded := p.Append(nil)
	if len(encoded) > maxPropertiesBytes {
		message.Fail("properties", "take %d bytes, expected at most %d", len(encoded), maxPropertiesBytes)
	}
	return encoded
}
