package machine

import "encoding/binary"

// reader takes varints and byte strings from the front of a slice. After its first failure it
// returns zeros, so that a decoder need only check once, at the end.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) require(condition bool) {
	if !condition {
		*r = reader{failed: true}
	}
}

func (r *reader) byte() byte {
	if len(r.rest) == 0 {
		r.failed = true
		return 0
	}
	b := r.rest[0]
	r.rest = r.rest[1:]
	return b
}

func (r *reader) bool() bool { return r.byte() != 0 }

func (r *reader) unsigned() uint64 {
	value, n := binary.Uvarint(r.rest)
	r.skip(n)
	return value
}

func (r *reader) signed() int64 {
	value, n := binary.Varint(r.rest)
	r.skip(n)
	return value
}

func (r *reader) fixed() uint64 {
	if r.require(len(r.rest) >= 8); r.failed {
		return 0
	}
	value := le.Uint64(r.rest)
	r.rest = r.rest[8:]
	return value
}

func (r *reader) skip(n int) {
	if r.require(n > 0); !r.failed {
		r.rest = r.rest[n:]
	}
}

// count reads the number of items that follow. Each takes a byte or more, which bounds it.
func (r *reader) count() int {
	n := r.unsigned()
	if r.require(n <= uint64(len(r.rest))); r.failed {
		return 0
	}
	return int(n)
}

// bytes returns a view of a string that appendBytes wrote.
func (r *reader) bytes() []byte {
	n := r.count()
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func appendBytes(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

func appendUnsigned(dst []byte, values ...uint64) []byte {
	for _, value := range values {
		dst = binary.AppendUvarint(dst, value)
	}
	return dst
}
