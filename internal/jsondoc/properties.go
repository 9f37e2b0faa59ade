package jsondoc

import (
	"math"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Properties reads the object as a message's properties, by RabbitMQ's names. Other fields stay unread.
func (o *Object) Properties() (p amqp.Properties) {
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
	for _, short := range p.Short() {
		if value := o.Name(short.Name, ""); has(short.Name, short.Flag) && len(value) > amqp.MaxShortString {
			o.Fail(short.Name, "has %d bytes, expected at most %d", len(value), amqp.MaxShortString)
		} else {
			*short.Value = []byte(value)
		}
	}
	if has("headers", amqp.FlagHeaders) {
		p.Headers = amqp.SetFields(nil, o.Table("headers"))
	}
	p.DeliveryMode = uint8(number("delivery_mode", amqp.FlagDeliveryMode, math.MaxUint8))
	p.Priority = uint8(number("priority", amqp.FlagPriority, math.MaxUint8))
	p.Timestamp = uint64(number("timestamp", amqp.FlagTimestamp, math.MaxInt64))
	return p
}
