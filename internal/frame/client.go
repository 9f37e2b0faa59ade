package frame

import "github.com/trefoil-mq/trefoil/internal/amqp"

// This file has what only a client sends and receives. The types are those of arguments.go.

func (e encoder) table(t amqp.Table) encoder { return encoder{amqp.AppendTable(e.out, t), e.start} }

// bits writes consecutive flags, which share an octet from its lowest bit up.
func (e encoder) bits(flags ...bool) encoder {
	var octet uint8
	for i, flag := range flags {
		if flag {
			octet |= 1 << i
		}
	}
	return e.octet(octet)
}

// beginRequest is beginMethod for one that starts with the reserved ticket.
func beginRequest(dst []byte, channel uint16, method Method) encoder {
	return beginMethod(dst, channel, method).short(0)
}

// Encode encodes connection.start-ok.
func (m StartOK) Encode() []byte {
	return beginMethod(nil, 0, ConnectionStartOK).table(m.Properties).shortString(m.Mechanism).longString(string(m.Response)).shortString("en_US").end()
}

// TuneOK encodes connection.tune-ok.
func TuneOK(t Tuning) []byte {
	return beginMethod(nil, 0, ConnectionTuneOK).short(t.ChannelMax).long(t.FrameMax).short(t.Heartbeat).end()
}

// Open encodes connection.open.
func Open(vhost string) []byte {
	return beginMethod(nil, 0, ConnectionOpen).shortString(vhost).shortString("").flag(false).end()
}

// OpenChannel encodes channel.open.
func OpenChannel(channel uint16) []byte {
	return beginMethod(nil, channel, ChannelOpen).shortString("").end()
}

// SelectConfirms encodes confirm.select.
func SelectConfirms(channel uint16) []byte {
	return beginMethod(nil, channel, ConfirmSelect).flag(false).end()
}

// Encode encodes exchange.declare or queue.declare.
func (m Declare) Encode(channel uint16, method Method) []byte {
	e := beginRequest(nil, channel, method).shortString(m.Name)
	if method == ExchangeDeclare {
		e = e.shortString(m.Type).bits(m.Passive, m.Durable, m.AutoDelete, m.Internal, m.NoWait)
	} else {
		e = e.bits(m.Passive, m.Durable, m.Exclusive, m.AutoDelete, m.NoWait)
	}
	return e.table(m.Arguments).end()
}

// Encode encodes exchange.delete or queue.delete.
func (m Removal) Encode(channel uint16, method Method) []byte {
	e := beginRequest(nil, channel, method).shortString(m.Name)
	if method == ExchangeDelete {
		return e.bits(m.IfUnused, m.NoWait).end()
	}
	return e.bits(m.IfUnused, m.IfEmpty, m.NoWait).end()
}

// Encode encodes a bind or an unbind.
func (m Binding) Encode(channel uint16, method Method) []byte {
	e := beginRequest(nil, channel, method).shortString(m.Destination).shortString(m.Source).shortString(m.Key)
	if method != QueueUnbind {
		e = e.bits(m.NoWait)
	}
	return e.table(m.Arguments).end()
}

// Encode encodes basic.qos.
func (m Qos) Encode(channel uint16) []byte {
	return beginMethod(nil, channel, BasicQos).long(m.PrefetchSize).short(m.PrefetchCount).bits(m.Global).end()
}

// Encode encodes basic.consume.
func (m Consume) Encode(channel uint16) []byte {
	return beginRequest(nil, channel, BasicConsume).shortString(m.Queue).shortString(m.Tag).
		bits(m.NoLocal, m.NoAck, m.Exclusive, m.NoWait).table(m.Arguments).end()
}

// Cancel encodes a basic.cancel that asks for an answer.
func Cancel(channel uint16, consumerTag string) []byte {
	return beginMethod(nil, channel, BasicCancel).shortString(consumerTag).flag(false).end()
}

// Append appends basic.publish, which AppendContent must follow.
func (m Publish) Append(dst []byte, channel uint16) []byte {
	return beginRequest(dst, channel, BasicPublish).shortBytes(m.Exchange).shortBytes(m.Key).bits(m.Mandatory, m.Immediate).end()
}

// DecodeStart reads connection.start, and returns the server's properties.
func DecodeStart(arguments []byte) (amqp.Table, error) {
	d := decoder{all: arguments}
	d.short() // version
	properties := d.table()
	d.longBytes() // mechanisms
	d.longBytes() // locales
	return properties, d.finish()
}

// DecodeClose reads connection.close or channel.close. The text begins with the name of the code.
func DecodeClose(arguments []byte) (code Code, text string, err error) {
	d := decoder{all: arguments}
	code, text = Code(d.short()), d.shortString()
	d.long() // the method to blame
	return code, text, d.finish()
}

// DecodeText reads a method whose one argument is a short string, such as connection.blocked.
func DecodeText(arguments []byte) (string, error) {
	d := decoder{all: arguments}
	text := d.shortString()
	return text, d.finish()
}

// DecodeDeclared reads queue.declare-ok.
func DecodeDeclared(arguments []byte) (queue string, messages, consumers uint32, err error) {
	d := decoder{all: arguments}
	queue, messages, consumers = d.shortString(), d.long(), d.long()
	return queue, messages, consumers, d.finish()
}

// DecodeCounted reads queue.purge-ok or queue.delete-ok.
func DecodeCounted(arguments []byte) (uint32, error) {
	d := decoder{all: arguments}
	messages := d.long()
	return messages, d.finish()
}

// Deliver is the arguments of basic.deliver. Its slices are views into the input.
type Deliver struct {
	Tag           uint64
	Redelivered   bool
	Exchange, Key []byte
}

// DecodeDeliver reads basic.deliver.
func DecodeDeliver(arguments []byte) (Deliver, error) {
	d := decoder{all: arguments}
	d.shortBytes() // the consumer's tag
	m := Deliver{Tag: d.longLong(), Redelivered: d.octet()&1 != 0, Exchange: d.shortBytes(), Key: d.shortBytes()}
	return m, d.finish()
}
