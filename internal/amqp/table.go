package amqp

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
)

// Table is a decoded field table. Its values have the types that AppendTable lists.
type Table map[string]any

// Decimal is Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value uint32
}

// Timestamp counts seconds since 1970.
type Timestamp uint64

// MaxShortString is the most bytes that a name, a key or a short property can have.
const MaxShortString = math.MaxUint8

// AppendTable appends t with its length. Names are sorted, so equal tables give equal bytes.
//
//	table   length:u32  field...
//	field   length:u8  name  tag:u8  value
//
//	t bool     b int8     B uint8     s int16    u uint16      I int32    i uint32   l int64
//	f float32  d float64  D Decimal   V nil      T Timestamp
//	S string   x []byte   A []any     F Table    (these four start with length:u32)
//
// The tags are RabbitMQ's, which clients follow where it differs from the specification.
// A value of another type or an overlong name cannot come from a decoder, and panics.
func AppendTable(dst []byte, t Table) []byte {
	start := len(dst)
	return fillLength(appendFields(append(dst, 0, 0, 0, 0), t), start)
}

func appendFields(dst []byte, t Table) []byte {
	if len(t) == 0 {
		return dst
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		dst = appendValue(appendShortString(dst, name), t[name])
	}
	return dst
}

func appendShortString[S string | []byte](dst []byte, s S) []byte {
	if len(s) > MaxShortString {
		panic(fmt.Sprintf("amqp: short string of %d bytes", len(s)))
	}
	return append(append(dst, byte(len(s))), s...)
}

func appendLongString[S string | []byte](dst []byte, s S) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...)
}

// fillLength writes, at start, the number of bytes that follow that length field.
func fillLength(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

func appendValue(dst []byte, value any) []byte {
	order := binary.BigEndian
	switch v := value.(type) {
	case nil:
		return append(dst, 'V')
	case bool:
		if v {
			return append(dst, 't', 1)
		}
		return append(dst, 't', 0)
	case int8:
		return append(dst, 'b', byte(v))
	case uint8:
		return append(dst, 'B', v)
	case int16:
		return order.AppendUint16(append(dst, 's'), uint16(v))
	case uint16:
		return order.AppendUint16(append(dst, 'u'), v)
	case int32:
		return order.AppendUint32(append(dst, 'I'), uint32(v))
	case uint32:
		return order.AppendUint32(append(dst, 'i'), v)
	case int64:
		return order.AppendUint64(append(dst, 'l'), uint64(v))
	case int: // what an untyped constant in a Table literal becomes
		return appendValue(dst, int64(v))
	case float32:
		return order.AppendUint32(append(dst, 'f'), math.Float32bits(v))
	case float64:
		return order.AppendUint64(append(dst, 'd'), math.Float64bits(v))
	case Decimal:
		return order.AppendUint32(append(dst, 'D', v.Scale), v.Value)
	case Timestamp:
		return order.AppendUint64(append(dst, 'T'), uint64(v))
	case string:
		return appendLongString(append(dst, 'S'), v)
	case []byte:
		return appendLongString(append(dst, 'x'), v)
	case []any:
		start := len(dst) + 1
		dst = append(dst, 'A', 0, 0, 0, 0)
		for _, element := range v {
			dst = appendValue(dst, element)
		}
		return fillLength(dst, start)
	case Table:
		return AppendTable(append(dst, 'F'), v)
	case Fields:
		return appendLongString(append(dst, 'F'), []byte(v))
	}
	panic(fmt.Sprintf("amqp: a field cannot hold a %T", value))
}
