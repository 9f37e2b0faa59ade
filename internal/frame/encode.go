package frame

import (
	"math"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// maxShortString is the most bytes that a short string's length octet can count.
const maxShortString = 255

// encoder appends one frame to a buffer.
type encoder struct {
	out   []byte
	start int // of the frame
}

func begin(dst []byte, kind Type, channel uint16) encoder {
	return encoder{append(dst, byte(kind), byte(channel>>8), byte(channel), 0, 0, 0, 0), len(dst)}
}

func beginMethod(dst []byte, channel uint16, method Method) encoder {
	return begin(dst, TypeMethod, channel).long(uint32(method))
}

func (e encoder) octet(v uint8) encoder     { return encoder{append(e.out, v), e.start} }
func (e encoder) short(v uint16) encoder    { return encoder{be.AppendUint16(e.out, v), e.start} }
func (e encoder) long(v uint32) encoder     { return encoder{be.AppendUint32(e.out, v), e.start} }
func (e encoder) longLong(v uint64) encoder { return encoder{be.AppendUint64(e.out, v), e.start} }
func (e encoder) raw(v []byte) encoder      { return encoder{append(e.out, v...), e.start} }
func (e encoder) text(v string) encoder     { return encoder{append(e.out, v...), e.start} }

func (e encoder) count(v uint64) encoder      { return e.long(uint32(min(v, math.MaxUint32))) }
func (e encoder) shortBytes(v []byte) encoder { return e.octet(uint8(len(v))).raw(v) }
func (e encoder) longString(v string) encoder { return e.long(uint32(len(v))).text(v) }

// shortString cuts what does not fit, as RabbitMQ cuts its reply texts.
func (e encoder) shortString(v string) encoder {
	if len(v) > maxShortString {
		const cut = "..."
		return e.octet(maxShortString).text(v[:maxShortString-len(cut)]).text(cut)
	}
	return e.octet(uint8(len(v))).text(v)
}

func (e encoder) flag(v bool) encoder {
	if v {
		return e.octet(1)
	}
	return e.octet(0)
}

func (e encoder) end() []byte {
	be.PutUint32(e.out[e.start+3:], uint32(len(e.out)-e.start-prefixSize))
	return append(e.out, endMarker)
}

// Heartbeat encodes a heartbeat frame.
func Heartbeat() []byte { return begin(nil, TypeHeartbeat, 0).end() }

// Reply encodes a method that has no arguments, or only ones that never vary.
func Reply(channel uint16, method Method) []byte {
	e := beginMethod(nil, channel, method)
	switch method {
	case ConnectionOpenOK, BasicGetEmpty:
		e = e.shortString("")
	case ChannelOpenOK:
		e = e.longString("")
	case ChannelFlowOK:
		e = e.flag(true)
	case AccessRequestOK:
		e = e.short(1)
	}
	return e.end()
}

// Start encodes connection.start.
func Start(properties amqp.Table, mechanisms string) []byte {
	const major, minor = 0, 9
	return beginMethod(nil, 0, ConnectionStart).octet(major).octet(minor).
		raw(amqp.AppendTable(nil, properties)).longString(mechanisms).longString("en_US").end()
}

// Tune encodes connection.tune.
func Tune(t Tuning) []byte {
	return beginMethod(nil, 0, ConnectionTune).short(t.ChannelMax).long(t.FrameMax).short(t.Heartbeat).end()
}

// Close encodes connection.close for channel 0, and channel.close for any other.
func Close(channel uint16, reason *Error, blamed Method) []byte {
	method := ChannelClose
	if channel == 0 {
		method = ConnectionClose
	}
	return beginMethod(nil, channel, method).short(uint16(reason.Code)).shortString(reason.Error()).long(uint32(blamed)).end()
}

// Blocked encodes connection.blocked.
func Blocked(reason string) []byte {
	return beginMethod(nil, 0, ConnectionBlocked).shortString(reason).end()
}

// Declared encodes queue.declare-ok.
func Declared(channel uint16, queue string, messages, consumers uint64) []byte {
	return beginMethod(nil, channel, QueueDeclareOK).shortString(queue).count(messages).count(consumers).end()
}

// Counted encodes queue.purge-ok or queue.delete-ok.
func Counted(channel uint16, method Method, messages uint64) []byte {
	return beginMethod(nil, channel, method).count(messages).end()
}

// Tagged encodes basic.consume-ok, basic.cancel-ok, or a basic.cancel that needs no answer.
func Tagged(channel uint16, method Method, consumerTag string) []byte {
	e := beginMethod(nil, channel, method).shortString(consumerTag)
	if method == BasicCancel {
		e = e.flag(true)
	}
	return e.end()
}

// AppendConfirm appends basic.ack or basic.nack.
func AppendConfirm(dst []byte, channel uint16, method Method, tag uint64, multiple bool) []byte {
	return beginMethod(dst, channel, method).longLong(tag).flag(multiple).end()
}

// AppendDeliver appends basic.deliver, which AppendContent must follow.
func AppendDeliver(dst []byte, channel uint16, consumerTag string, tag uint64, redelivered bool, exchange, key []byte) []byte {
	return beginMethod(dst, channel, BasicDeliver).shortString(consumerTag).longLong(tag).flag(redelivered).
		shortBytes(exchange).shortBytes(key).end()
}

// AppendGetOK appends basic.get-ok, which AppendContent must follow.
func AppendGetOK(dst []byte, channel uint16, tag uint64, redelivered bool, exchange, key []byte, left uint64) []byte {
	return beginMethod(dst, channel, BasicGetOK).longLong(tag).flag(redelivered).
		shortBytes(exchange).shortBytes(key).count(left).end()
}

// AppendReturn appends the basic.return of an unroutable message, which AppendContent must follow.
func AppendReturn(dst []byte, channel uint16, exchange, key []byte) []byte {
	return beginMethod(dst, channel, BasicReturn).short(uint16(NoRoute)).shortString("NO_ROUTE").
		shortBytes(exchange).shortBytes(key).end()
}

// AppendContent appends a header frame, and the body in frames of at most frameMax bytes.
// The protocol cannot split a header, so one that exceeds frameMax is sent whole.
func AppendContent(dst []byte, channel uint16, properties, body []byte, frameMax int) []byte {
	dst = begin(dst, TypeHeader, channel).short(classBasic).short(0).longLong(uint64(len(body))).raw(properties).end()
	room := frameMax - overhead
	if len(body) > room {
		dst = slices.Grow(dst, len(body)+(len(body)/room+1)*overhead)
	}
	for len(body) > 0 {
		size := min(len(body), room)
		dst = begin(dst, TypeBody, channel).raw(body[:size]).end()
		body = body[size:]
	}
	return dst
}
