package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// formatVersion covers everything in the log's directory.
const formatVersion = 1

const (
	manifestMagic = "TRFLMANI"
	segmentMagic  = "TRFLSEGM"
	envelopeBytes = 20
)

var errMalformed = errors.New("bad checksum or layout")

// envelop frames a manifest or a segment's header. The frame is the same in every format version, so that a
// newer version can be told from a flipped bit. The CRC-32C covers all the other bytes.
//
//	0       8         12       16    20
//	| magic | version | length | CRC | body |
func envelop(magic string, version uint32, body []byte) []byte {
	b := binary.LittleEndian.AppendUint32([]byte(magic), version)
	b = binary.LittleEndian.AppendUint32(b, uint32(len(body)))
	b = binary.LittleEndian.AppendUint32(b, crc32.Update(checksum(b), castagnoli, body))
	return append(b, body...)
}

func openEnvelope(magic string, b []byte) (*decoder, error) {
	if len(b) < envelopeBytes || string(b[:len(magic)]) != magic {
		return nil, errMalformed
	}
	length := int64(binary.LittleEndian.Uint32(b[12:]))
	if length > int64(len(b)-envelopeBytes) {
		return nil, errMalformed
	}
	body := b[envelopeBytes:][:length]
	if binary.LittleEndian.Uint32(b[16:]) != crc32.Update(checksum(b[:16]), castagnoli, body) {
		return nil, errMalformed
	}
	if version := binary.LittleEndian.Uint32(b[8:]); version > formatVersion {
		return nil, fmt.Errorf("format version %d, where this release knows %d: %w", version, formatVersion, ErrNewerFormat)
	}
	return &decoder{rest: body}, nil
}

// encoder writes the unsigned varints that manifests and checkpoints are made of.
type encoder []byte

func (e *encoder) numbers(values ...uint64) {
	for _, v := range values {
		*e = binary.AppendUvarint(*e, v)
	}
}

func (e *encoder) text(s string) {
	e.numbers(uint64(len(s)))
	*e = append(*e, s...)
}

// decoder reads what encoder wrote. After an error it returns zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.rest, d.err = nil, errMalformed
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

// count reads the length of a list whose items take at least a byte each.
func (d *decoder) count() int {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.rest, d.err = nil, errMalformed
		return 0
	}
	return int(n)
}

func (d *decoder) text() string {
	n := d.count()
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}
