package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
)

var errMalformed = errors.New("malformed protobuf message")

// decoder reads across the buffers in which a message arrived. Positions are given as the number
// of bytes left. After an error it reads nothing more.
type decoder struct {
	current []byte
	later   mem.BufferSlice
	left    int
	pieces  [][]byte // Reused by take.
	err     error
}

func newDecoder(data mem.BufferSlice) *decoder {
	return &decoder{later: data, left: data.Len()}
}

func (d *decoder) batch(into *rpcpb.Bundle) error {
	for d.left > 0 && d.err == nil {
		if tag := d.varint(); tag != tagEnvelope {
			d.skip(tag)
			continue
		}
		size := d.length()
		envelope := new(rpcpb.Envelope)
		d.err = d.envelope(envelope, d.left-size)
		into.Envelopes = append(into.Envelopes, envelope)
	}
	return d.err
}

func (d *decoder) envelope(into *rpcpb.Envelope, end int) error {
	for d.left > end && d.err == nil {
		switch tag := d.varint(); tag {
		case tagTopic:
			into.Topic = uint32(d.varint())
		case tagHead:
			into.Head = d.bytes()
		case tagBlob:
			into.Blobs = append(into.Blobs, d.bytes())
		case tagFailed:
			into.Failed = d.varint() != 0
		default:
			d.skip(tag)
		}
	}
	if d.left != end {
		return errMalformed
	}
	return d.err
}

// bytes gives each field an allocation of its own, so that one which is cached for long keeps no
// other alive. Join, unlike make, does not zero the memory first.
func (d *decoder) bytes() []byte {
	return bytes.Join(d.take(d.length()), nil)
}

// skip passes over a field that a later release may have added.
func (d *decoder) skip(tag uint64) {
	switch _, kind := protowire.DecodeTag(tag); kind {
	case protowire.VarintType:
		d.varint()
	case protowire.Fixed32Type:
		d.take(4)
	case protowire.Fixed64Type:
		d.take(8)
	case protowire.BytesType:
		d.take(d.length())
	default:
		d.err = errMalformed
	}
}

func (d *decoder) length() int {
	n := d.varint()
	if n > uint64(d.left) {
		d.err = errMalformed
		return 0
	}
	return int(n)
}

func (d *decoder) varint() uint64 {
	value, err := binary.ReadUvarint(d)
	if err != nil {
		d.err = errMalformed
		return 0
	}
	return value
}

// ReadByte implements io.ByteReader.
func (d *decoder) ReadByte() (byte, error) {
	if d.left == 0 {
		return 0, io.EOF
	}
	return d.next(1)[0], nil
}

// take gives the next n bytes as views that last until it is called again.
func (d *decoder) take(n int) [][]byte {
	if n > d.left {
		d.err = errMalformed
		return nil
	}
	d.pieces = d.pieces[:0]
	for n > 0 {
		piece := d.next(n)
		d.pieces = append(d.pieces, piece)
		n -= len(piece)
	}
	return d.pieces
}

// next gives between one and limit bytes. There must be one left.
func (d *decoder) next(limit int) []byte {
	for len(d.current) == 0 {
		d.current, d.later = d.later[0].ReadOnlyData(), d.later[1:]
	}
	n := min(limit, len(d.current))
	piece := d.current[:n]
	d.current, d.left = d.current[n:], d.left-n
	return piece
}
