package httpfront

import (
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
)

// maxPropertiesBytes keeps a message's properties within one frame, as they are from an AMQP client.
const maxPropertiesBytes = 127 << 10

// describeProperties gives the encoded properties of a stored message RabbitMQ's names.
func describeProperties(encoded []byte) table {
	p, _ := amqp.ParseProperties(encoded) // They were checked when they were published.
	described := amqp.Table{}
	add := func(name string, flag uint16, value any) {
		if p.Flags&flag != 0 {
			described[name] = value
		}
	}
	for _, short := range p.Short() {
		add(short.Name, short.Flag, *short.Value)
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
	p := o.Properties()
	if stray := o.Unread(); len(stray) > 0 {
		r.warn(fmt.Sprintf("%+.64q is not a property of AMQP, and was left out: put your own fields in headers", stray[0]))
	}
	encoded := p.Append(nil)
	if len(encoded) > maxPropertiesBytes {
		message.Fail("properties", "take %d bytes, expected at most %d", len(encoded), maxPropertiesBytes)
	}
	return encoded
}
