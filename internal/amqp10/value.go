package amqp10

import (
	"encoding/binary"
	"iter"
	"math"
)

// Value is one encoded value. The zero value is null.
//
//	| 0x00 | descriptor | ... | format code 1 | size | count | data |
//
// The upper four bits of the code say how wide the data is, or how wide its size and count are.
type Value struct {
	descriptors []byte // all that precedes the format code
	data        []byte // after the size
	code        byte
}

// Kind is a type, whichever of its encodings a value has.
type Kind uint8

// The kinds. Bits are the three decimals, which nobody here computes with.
const (
	KindNull Kind = 1 + iota
	KindBool
	KindUbyte
	KindUshort
	KindUint
	KindUlong
	KindByte
	KindShort
	KindInt
	KindLong
	KindFloat
	KindDouble
	KindDecimal
	KindChar
	KindTimestamp
	KindUUID
	KindBinary
	KindString
	KindSymbol
	KindList
	KindMap
	KindArray
)

const (
	codeDescribed = 0x00
	codeNull      = 0x40
	codeTrue      = 0x41
	codeFalse     = 0x42
	codeUint0     = 0x43
	codeUlong0    = 0x44
	codeList0     = 0x45
	codeUbyte     = 0x50
	codeByte      = 0x51
	codeUint8     = 0x52
	codeUlong8    = 0x53
	codeBool      = 0x56
	codeUshort    = 0x60
	codeShort     = 0x61
	codeUint      = 0x70
	codeInt       = 0x71
	codeFloat     = 0x72
	codeUlong     = 0x80
	codeLong      = 0x81
	codeDouble    = 0x82
	codeTimestamp = 0x83
	codeUUID      = 0x98
	codeBinary8   = 0xa0
	codeString8   = 0xa1
	codeSymbol8   = 0xa3
	codeList8     = 0xc0
	codeMap8      = 0xc1
	codeArray8    = 0xe0
	// wide turns a code with a size of one byte into that with four.
	wide = 0x10
)

// kinds is zero for a code that the standard does not have.
var kinds = [256]Kind{
	codeDescribed: KindNull, codeNull: KindNull, codeTrue: KindBool, codeFalse: KindBool, codeBool: KindBool,
	codeUbyte: KindUbyte, codeUshort: KindUshort, codeUint0: KindUint, codeUint8: KindUint, codeUint: KindUint,
	codeUlong0: KindUlong, codeUlong8: KindUlong, codeUlong: KindUlong,
	codeByte: KindByte, codeShort: KindShort, 0x54: KindInt, codeInt: KindInt, 0x55: KindLong, codeLong: KindLong,
	codeFloat: KindFloat, codeDouble: KindDouble, 0x74: KindDecimal, 0x84: KindDecimal, 0x94: KindDecimal,
	0x73: KindChar, codeTimestamp: KindTimestamp, codeUUID: KindUUID,
	codeBinary8: KindBinary, codeBinary8 | wide: KindBinary, codeString8: KindString, codeString8 | wide: KindString,
	codeSymbol8: KindSymbol, codeSymbol8 | wide: KindSymbol,
	codeList0: KindList, codeList8: KindList, codeList8 | wide: KindList,
	codeMap8: KindMap, codeMap8 | wide: KindMap, codeArray8: KindArray, codeArray8 | wide: KindArray,
}

var be = binary.BigEndian

// Kind is that of the value, described or not.
func (v Value) Kind() Kind { return kinds[v.code] }

// IsNull is also true of a field that was left out.
func (v Value) IsNull() bool { return v.Kind() == KindNull }

// Bool is false for any other kind.
func (v Value) Bool() bool { return v.code == codeTrue || v.code == codeBool && v.data[0] != 0 }

// Unsigned returns an unsigned integer of any width, or a character.
func (v Value) Unsigned() (n uint64, ok bool) {
	if k := v.Kind(); (k < KindUbyte || k > KindUlong) && k != KindChar {
		return 0, false
	}
	return number(v.data), true
}

// Signed returns an integer of any width and sign that an int64 can hold, or the milliseconds of a timestamp.
func (v Value) Signed() (int64, bool) {
	switch k := v.Kind(); {
	case KindByte <= k && k <= KindLong, k == KindTimestamp:
		spare := 64 - 8*len(v.data)
		return int64(number(v.data)<<spare) >> spare, true
	case KindUbyte <= k && k <= KindUlong:
		n := number(v.data)
		return int64(n), n <= math.MaxInt64
	}
	return 0, false
}

// Float returns a float or a double.
func (v Value) Float() (float64, bool) {
	if v.code == codeFloat {
		return float64(math.Float32frombits(be.Uint32(v.data))), true
	}
	return math.Float64frombits(number(v.data)), v.code == codeDouble
}

// Bytes returns a view of a string, symbol, binary, UUID or decimal, and nil for the rest.
func (v Value) Bytes() []byte {
	if k := v.Kind(); KindUUID <= k && k <= KindSymbol || k == KindDecimal {
		return v.data
	}
	return nil
}

// Text is Bytes as a string.
func (v Value) Text() string { return string(v.Bytes()) }

// Is reports whether the value is a string or a symbol with this text.
func (v Value) Is(text string) bool {
	return (v.Kind() == KindString || v.Kind() == KindSymbol) && string(v.data) == text
}

func number(data []byte) (n uint64) {
	for _, b := range data[:min(len(data), 8)] {
		n = n<<8 | uint64(b)
	}
	return n
}

// Descriptor returns the code of a described value, whether it came as a number or as a name that we know.
func (v Value) Descriptor() Descriptor {
	if len(v.descriptors) == 0 {
		return NoDescriptor
	}
	d, _, _ := cut(v.descriptors[1:], 0)
	if d.Kind() == KindUlong {
		return Descriptor(number(d.data))
	}
	return descriptorNames[string(d.Bytes())]
}

// Plain returns the value without its descriptors.
func (v Value) Plain() Value { return Value{data: v.data, code: v.code} }

// Elements yields those of a list or an array, or a map's keys and values in turn. The value must have passed Decode.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for e := v.elements(); e.left > 0; {
			if element, err := e.next(0); err != nil || !yield(element) {
				return
			}
		}
	}
}

// Entries yields the keys and values of a map.
func (v Value) Entries() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		for e := v.elements(); e.left > 1 && v.Kind() == KindMap; {
			key, _ := e.next(0)
			if value, err := e.next(0); err != nil || !yield(key, value) {
				return
			}
		}
	}
}

// Get returns the first value of a map under a string or symbol, or null.
func (v Value) Get(name string) Value {
	for key, value := range v.Entries() {
		if key.Is(name) {
			return value
		}
	}
	return Value{}
}

// Fields fills in the first elements of a list, and null for those that it lacks.
func (v Value) Fields(into []Value) {
	e := v.elements()
	for i := range into {
		into[i], _ = e.next(0)
	}
}

// Has reports whether a field that takes one symbol or several has this one.
func (v Value) Has(symbol string) bool {
	for element := range v.Elements() {
		if element.Is(symbol) {
			return true
		}
	}
	return v.Is(symbol)
}
