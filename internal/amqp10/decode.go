package amqp10

import (
	"errors"
	"fmt"
)

const (
	// MaxDepth bounds how far lists, maps, arrays and descriptors nest, because checking them recurses.
	MaxDepth = 64
	// maxWeightless bounds the array elements of one value that take no bytes, such as nulls. Four bytes could announce billions.
	maxWeightless = 4096
)

var (
	errTruncated  = errors.New("a value runs past the end of what holds it")
	errTrailing   = errors.New("bytes follow the last element of a list, map or array")
	errOddMap     = errors.New("a map has a key without a value")
	errTooDeep    = fmt.Errorf("values nest more than %d deep", MaxDepth)
	errWeightless = fmt.Errorf("arrays have more than %d elements that take no bytes", maxWeightless)
)

// Decode checks the value that begins b, with all that it holds, and returns a view of it and the bytes after it.
func Decode(b []byte) (v Value, rest []byte, err error) {
	if v, rest, err = cut(b, 0); err == nil && (v.Kind() >= KindList || len(v.descriptors) > 3) {
		weightless := maxWeightless
		err = v.check(0, &weightless)
	}
	return v, rest, err
}

// cut looks no further into a value than it takes to find its end.
func cut(b []byte, depth int) (v Value, rest []byte, err error) {
	if v, b, err = cutConstructor(b, depth); err != nil {
		return Value{}, nil, err
	}
	if v.data, rest, err = cutData(v.code, b); err != nil {
		return Value{}, nil, err
	}
	return v, rest, nil
}

func cutConstructor(b []byte, depth int) (v Value, rest []byte, err error) {
	for rest = b; len(rest) > 0 && rest[0] == codeDescribed; depth++ {
		if depth >= MaxDepth {
			return Value{}, nil, errTooDeep
		}
		if len(rest) > 2 && rest[1] == codeUlong8 {
			rest = rest[3:]
		} else if _, rest, err = cut(rest[1:], depth+1); err != nil {
			return Value{}, nil, err
		}
	}
	switch {
	case len(rest) == 0:
		return Value{}, nil, errTruncated
	case kinds[rest[0]] == 0:
		return Value{}, nil, fmt.Errorf("a value has the unknown format code %#02x", rest[0])
	}
	return Value{descriptors: b[:len(b)-len(rest)], code: rest[0]}, rest[1:], nil
}

// fixedWidths is the bytes of data by the upper four bits of a code, below those that have a size.
var fixedWidths = [...]uint64{0x4: 0, 0x5: 1, 0x6: 2, 0x7: 4, 0x8: 8, 0x9: 16}

// sizeWidth is how many bytes a code's size takes, and its count if it has one.
func sizeWidth(code byte) int {
	switch {
	case code < codeBinary8:
		return 0
	case code&wide == 0:
		return 1
	}
	return 4
}

func cutData(code byte, b []byte) (data, rest []byte, err error) {
	var size uint64
	switch width := sizeWidth(code); {
	case width == 0:
		size = fixedWidths[code>>4]
	case len(b) < width:
		return nil, nil, errTruncated
	default:
		size, b = number(b[:width]), b[width:]
	}
	if size > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:size:size], b[size:], nil
}

// elements is a walk through a list, map or array.
type elements struct {
	left   uint64
	rest   []byte
	shared Value // an array's constructor
	err    error
}

func (v Value) elements() (e elements) {
	width := sizeWidth(v.code)
	switch {
	case v.code < codeList8:
		return e
	case len(v.data) < width:
		return elements{err: errTruncated}
	}
	// Some clients leave out the constructor of an empty array.
	if e.left, e.rest = number(v.data[:width]), v.data[width:]; v.code >= codeArray8 && (e.left > 0 || len(e.rest) > 0) {
		e.shared, e.rest, e.err = cutConstructor(e.rest, 0)
	}
	return e
}

// next returns null after the last.
func (e *elements) next(depth int) (v Value, err error) {
	if e.left == 0 || e.err != nil {
		return Value{}, e.err
	}
	if e.left--; e.shared.code == 0 {
		v, e.rest, e.err = cut(e.rest, depth)
		return v, e.err
	}
	if v = e.shared; e.err == nil {
		v.data, e.rest, e.err = cutData(v.code, e.rest)
	}
	if e.err != nil {
		return Value{}, e.err
	}
	return v, nil
}

// check takes the depth of what holds the value.
func (v Value) check(depth int, weightless *int) error {
	for rest := v.descriptors; len(rest) > 0; {
		var descriptor Value
		descriptor, rest, _ = cut(rest[1:], depth) // cutConstructor has.
		if descriptor.Kind() != KindUlong && descriptor.Kind() != KindSymbol || len(descriptor.descriptors) > 0 {
			return errors.New("a descriptor is neither a ulong nor a symbol")
		}
	}
	if v.Kind() < KindList {
		return nil
	}
	e := v.elements()
	if e.shared.code != 0 && e.shared.code < codeUbyte {
		*weightless -= int(min(e.left, maxWeightless+1))
	}
	switch {
	case depth >= MaxDepth:
		return errTooDeep
	case *weightless < 0:
		return errWeightless
	case v.Kind() == KindMap && e.left%2 != 0:
		return errOddMap
	}
	return e.check(depth+1, weightless)
}

func (e *elements) check(depth int, weightless *int) error {
	if e.shared.code != 0 { // Its descriptors are checked once, and not for each element.
		if err := (Value{descriptors: e.shared.descriptors, code: codeNull}).check(depth, weightless); err != nil {
			return err
		}
		e.shared.descriptors = nil
	}
	for e.left > 0 && e.err == nil {
		if element, err := e.next(depth); err == nil {
			e.err = element.check(depth, weightless)
		}
	}
	if e.err == nil && len(e.rest) > 0 {
		return errTrailing
	}
	return e.err
}
