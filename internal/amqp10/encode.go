package amqp10

import "math"

// Append appends the value as it is encoded.
func (v Value) Append(dst []byte) []byte {
	if v.code == 0 {
		return append(dst, codeNull)
	}
	return v.appendData(append(append(dst, v.descriptors...), v.code))
}

func (v Value) appendData(dst []byte) []byte {
	return append(appendNumber(dst, uint64(len(v.data)), sizeWidth(v.code)), v.data...)
}

func appendNumber(dst []byte, n uint64, width int) []byte {
	for shift := 8 * (width - 1); shift >= 0; shift -= 8 {
		dst = append(dst, byte(n>>shift))
	}
	return dst
}

func fixed(code byte, n uint64) Value {
	return Value{code: code, data: appendNumber(make([]byte, 0, 8), n, int(fixedWidths[code>>4]))}
}

// sized takes the code with a size of one byte, and keeps the data.
func sized(code byte, data []byte) Value {
	if len(data) > math.MaxUint8 {
		code |= wide
	}
	return Value{code: code, data: data}
}

// Bool and the rest make a value of their kind.
func Bool(b bool) Value {
	if b {
		return Value{code: codeTrue}
	}
	return Value{code: codeFalse}
}

func Ubyte(n uint8) Value                  { return fixed(codeUbyte, uint64(n)) }
func Ushort(n uint16) Value                { return fixed(codeUshort, uint64(n)) }
func Uint(n uint32) Value                  { return fixed(codeUint, uint64(n)) }
func Ulong(n uint64) Value                 { return fixed(codeUlong, n) }
func Byte(n int8) Value                    { return fixed(codeByte, uint64(n)) }
func Short(n int16) Value                  { return fixed(codeShort, uint64(n)) }
func Int(n int32) Value                    { return fixed(codeInt, uint64(n)) }
func Long(n int64) Value                   { return fixed(codeLong, uint64(n)) }
func Float(n float32) Value                { return fixed(codeFloat, uint64(math.Float32bits(n))) }
func Double(n float64) Value               { return fixed(codeDouble, math.Float64bits(n)) }
func Timestamp(unixMs int64) Value         { return fixed(codeTimestamp, uint64(unixMs)) }
func UUID(id [16]byte) Value               { return Value{code: codeUUID, data: id[:]} }
func Binary(b []byte) Value                { return sized(codeBinary8, b) }
func String[T ~string | []byte](s T) Value { return sized(codeString8, []byte(s)) }
func Symbol[T ~string | []byte](s T) Value { return sized(codeSymbol8, []byte(s)) }

// List makes a list.
func List(elements ...Value) Value { return compound(codeList8, elements) }

// Map takes keys and values in turn.
func Map(entries ...Value) Value { return compound(codeMap8, entries) }

func compound(code byte, elements []Value) Value {
	data := be.AppendUint32(nil, uint32(len(elements)))
	for _, element := range elements {
		data = element.Append(data)
	}
	return narrowed(code, data)
}

// narrowed takes data that begins with a count of four bytes, and uses the short encoding if it can.
func narrowed(code byte, data []byte) Value {
	if len(data)-3 <= math.MaxUint8 && be.Uint32(data) <= math.MaxUint8 {
		return Value{code: code, data: data[3:]}
	}
	return Value{code: code | wide, data: data}
}

// Array takes elements that are all of one kind, which is a string, a symbol or a map.
func Array(kind Kind, elements ...Value) Value {
	code := map[Kind]byte{KindString: codeString8, KindSymbol: codeSymbol8, KindMap: codeMap8}[kind] | wide
	data := append(be.AppendUint32(nil, uint32(len(elements))), code)
	for _, element := range elements {
		if element.code == codeMap8 {
			element.data = append([]byte{0, 0, 0}, element.data...)
		}
		element.code = code
		data = element.appendData(data)
	}
	return narrowed(codeArray8, data)
}

// Symbols makes an array of symbols.
func Symbols(names ...string) Value {
	elements := make([]Value, len(names))
	for i, name := range names {
		elements[i] = Symbol(name)
	}
	return Array(KindSymbol, elements...)
}

// Described gives a value a descriptor.
func Described(d Descriptor, v Value) Value {
	v.descriptors, v.code = appendDescriptor(nil, d), max(v.code, codeNull)
	return v
}

func appendDescriptor(dst []byte, d Descriptor) []byte {
	if d > math.MaxUint8 {
		return be.AppendUint64(append(dst, codeDescribed, codeUlong), uint64(d))
	}
	return append(dst, codeDescribed, codeUlong8, byte(d))
}

// Clone returns a value that shares no memory with v.
func (v Value) Clone() Value {
	clone, _, _ := cut(v.Append(nil), 0)
	return clone
}

// open is a list or a map that is being appended to.
type open struct{ start, count int }

// beginCompound takes the code with a size of one byte.
func beginCompound(dst []byte, code byte) ([]byte, open) {
	return append(dst, code, 0, 0), open{start: len(dst)}
}

func (o open) end(dst []byte) []byte {
	const shortHead, extra = 3, 6
	size := len(dst) - o.start - shortHead
	if size < math.MaxUint8 && o.count <= math.MaxUint8 {
		dst[o.start+1], dst[o.start+2] = byte(size+1), byte(o.count)
		return dst
	}
	dst = append(dst, make([]byte, extra)...)
	copy(dst[o.start+shortHead+extra:], dst[o.start+shortHead:])
	dst[o.start] |= wide
	be.PutUint32(dst[o.start+1:], uint32(size+4))
	be.PutUint32(dst[o.start+5:], uint32(o.count))
	return dst
}
