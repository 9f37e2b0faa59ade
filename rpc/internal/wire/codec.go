// Package wire is the gRPC codec of the mesh. What it writes is ordinary protobuf, but it sends
// large blobs from where they lie and copies received ones once, out of gRPC's pooled buffers.
// Read encode.go, then decode.go.
package wire

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
)

// The tags of Batch and Envelope: the field's number, shifted, and its wire type.
const (
	tagEnvelope = 1<<3 | 2

	tagTopic  = 1 << 3
	tagHead   = 2<<3 | 2
	tagBlob   = 3<<3 | 2
	tagFailed = 4 << 3
)

// Codec handles Batch and Envelope itself and leaves other messages to gRPC's own codec.
type Codec struct{}

// Name is that of the standard codec, because the bytes are the same.
func (Codec) Name() string { return proto.Name }

// Marshal may refer to the heads and blobs of v until gRPC has written them.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case *rpcpb.Bundle:
		return encodeBatch(v), nil
	case *rpcpb.Envelope:
		return encodeEnvelope(v), nil
	}
	return encoding.GetCodecV2(proto.Name).Marshal(v)
}

// Unmarshal fills the empty message v and keeps no reference to data.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *rpcpb.Bundle:
		return newDecoder(data).batch(v)
	case *rpcpb.Envelope:
		return newDecoder(data).envelope(v, 0)
	}
	return encoding.GetCodecV2(proto.Name).Unmarshal(data, v)
}
