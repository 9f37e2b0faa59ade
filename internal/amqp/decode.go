package amqp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// MaxDepth bounds how far tables and arrays nest, the outermost table included, because decoding
// recurses. A deeper table is refused. Dead-letter headers, the deepest in common use, need four.
const MaxDepth = 64

var (
	errTruncated = errors.New("a field runs past the end of its table")
	errTooDeep   = fmt.Errorf("tables and arrays nest more than %d deep", MaxDepth)
)

// DecodeTable decodes the fields of a table, given without its length. The result shares no memory
// with them. Of two fields with one name the first counts, as in RabbitMQ.
func DecodeTable(fields []byte) (Table, error) {
	if err := ValidateTable(fields); err != nil {
		return nil, err
	}
	return decodeFields(fields), nil
}

// ValidateTable reports whether DecodeTable would succeed, without allocating.
func ValidateTable(fields []byte) error { return rawValue{tag: 'F', data: fields}.validate(1) }

// rawValue is an encoded value. Its data has the right size for its tag, and lacks any length.
type rawValue struct {
	tag  byte
	data []byte
}

func cutShortString(b []byte) (s, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end:end], b[end:], true
}

func cutLongString(b []byte) (s, rest []byte, ok bool) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	return b[4:end:end], b[end:], true
}

func cutField(fields []byte) (name []byte, value rawValue, rest []byte, err error) {
	name, rest, ok := cutShortString(fields)
	if !ok {
		return nil, rawValue{}, nil, errTruncated
	}
	value, rest, err = cutValue(rest)
	return name, value, rest, err
}

func cutValue(b []byte) (value rawValue, rest []byte, err error) {
	if len(b) == 0 {
		return rawValue{}, nil, errTruncated
	}
	tag, b, size := b[0], b[1:], 0
	switch tag {
	case 'V':
	case 't', 'b', 'B':
		size = 1
	case 's', 'u':
		size = 2
	case 'I', 'i', 'f':
		size = 4
	case 'D':
		size = 5
	case 'l', 'L', 'd', 'T':
		size = 8
	case 'S', 'x', 'A', 'F':
		data, rest, ok := cutLongString(b)
		if !ok {
			return rawValue{}, nil, errTruncated
		}
		return rawValue{tag, data}, rest, nil
	default:
		return rawValue{}, nil, fmt.Errorf("a field has the unknown type %q", tag)
	}
	if len(b) < size {
		return rawValue{}, nil, errTruncated
	}
	return rawValue{tag, b[:size]}, b[size:], nil
}

func (v rawValue) validate(depth int) error {
	if v.tag != 'A' && v.tag != 'F' {
		return nil
	}
	if depth > MaxDepth {
		return errTooDeep
	}
	for rest := v.data; len(rest) > 0; {
		var inner rawValue
		var err error
		if v.tag == 'F' {
			_, inner, rest, err = cutField(rest)
		} else {
			inner, rest, err = cutValue(rest)
		}
		if err != nil {
			return err
		}
		if err := inner.validate(depth + 1); err != nil {
			return err
		}
	}
	return nil
}

// decode must follow validate.
func (v rawValue) decode() any {
	order := binary.BigEndian
	switch v.tag {
	case 't':
		return v.data[0] != 0
	case 'b':
		return int8(v.data[0])
	case 'B':
		return v.data[0]
	case 's':
		return int16(order.Uint16(v.data))
	case 'u':
		return order.Uint16(v.data)
	case 'I':
		return int32(order.Uint32(v.data))
	case 'i':
		return order.Uint32(v.data)
	case 'l', 'L': // The specification's tag is L, and a few clients send it.
		return int64(order.Uint64(v.data))
	case 'f':
		return math.Float32frombits(order.Uint32(v.data))
	case 'd':
		return math.Float64frombits(order.Uint64(v.data))
	case 'D':
		return Decimal{Scale: v.data[0], Value: order.Uint32(v.data[1:])}
	case 'T':
		return Timestamp(order.Uint64(v.data))
	case 'S':
		return string(v.data)
	case 'x':
		return bytes.Clone(v.data)
	case 'A':
		return decodeElements(v.data)
	case 'F':
		return decodeFields(v.data)
	}
	return nil
}

func decodeElements(elements []byte) []any {
	array := []any{}
	for len(elements) > 0 {
		var value rawValue
		value, elements, _ = cutValue(elements)
		array = append(array, value.decode())
	}
	return array
}

func decodeFields(fields []byte) Table {
	table := Table{}
	for len(fields) > 0 {
		name, value, rest, _ := cutField(fields)
		if _, seen := table[string(name)]; !seen {
			table[string(name)] = value.decode()
		}
		fields = rest
	}
	return table
}
