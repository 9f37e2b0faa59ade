package wire

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
)

// borrowBytes is the size from which a field is sent from where it lies. Below it, a copy is
// cheaper than the two more buffers that gRPC would have to track.
const borrowBytes = 512

// encoder writes this, where n is a varint length and zero values are left out:
//
//	Batch:    ( 0x0a n Envelope )*
//	Envelope: 0x08 topic | 0x12 n head | ( 0x1a n blob )* | 0x20 failed
type encoder struct {
	out    mem.BufferSlice
	copied []byte // Tags, lengths and small fields that follow out.
}

func encodeBatch(batch *rpcpb.Bundle) mem.BufferSlice {
	room := 0
	for _, envelope := range batch.Envelopes {
		size, borrowed := measure(envelope)
		room += 1 + protowire.SizeBytes(size) - borrowed
	}
	e := encoder{copied: make([]byte, 0, room)}
	for _, envelope := range batch.Envelopes {
		size, _ := measure(envelope)
		e.varint(tagEnvelope, uint64(size))
		e.envelope(envelope)
	}
	e.flush()
	return e.out
}

func encodeEnvelope(envelope *rpcpb.Envelope) mem.BufferSlice {
	size, borrowed := measure(envelope)
	e := encoder{copied: make([]byte, 0, size-borrowed)}
	e.envelope(envelope)
	e.flush()
	return e.out
}

// measure gives an envelope's encoded size and how much of that is not copied.
func measure(envelope *rpcpb.Envelope) (size, borrowed int) {
	add := func(field []byte) {
		size += 1 + protowire.SizeBytes(len(field))
		if len(field) >= borrowBytes {
			borrowed += len(field)
		}
	}
	if envelope.Topic != 0 {
		size += 1 + protowire.SizeVarint(uint64(envelope.Topic))
	}
	if len(envelope.Head) > 0 {
		add(envelope.Head)
	}
	for _, blob := range envelope.Blobs {
		add(blob)
	}
	if envelope.Failed {
		size += 2
	}
	return size, borrowed
}

func (e *encoder) envelope(envelope *rpcpb.Envelope) {
	if envelope.Topic != 0 {
		e.varint(tagTopic, uint64(envelope.Topic))
	}
	if len(envelope.Head) > 0 {
		e.bytes(tagHead, envelope.Head)
	}
	for _, blob := range envelope.Blobs {
		e.bytes(tagBlob, blob)
	}
	if envelope.Failed {
		e.varint(tagFailed, 1)
	}
}

func (e *encoder) varint(tag byte, value uint64) {
	e.copied = protowire.AppendVarint(append(e.copied, tag), value)
}

func (e *encoder) bytes(tag byte, field []byte) {
	e.varint(tag, uint64(len(field)))
	if len(field) < borrowBytes {
		e.copied = append(e.copied, field...)
		return
	}
	e.flush()
	e.out = append(e.out, mem.SliceBuffer(field))
}

func (e *encoder) flush() {
	if n := len(e.copied); n > 0 {
		e.out = append(e.out, mem.SliceBuffer(e.copied[:n:n]))
		e.copied = e.copied[n:]
	}
}
