package wire

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
)

var (
	fields = rapid.Custom(func(t *rapid.T) []byte {
		times := rapid.SampledFrom([]int{0, 1, 127, 128, borrowBytes - 1, borrowBytes, 20_000}).Draw(t, "times")
		return bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 1, 3).Draw(t, "pattern"), times)
	})
	envelopes = rapid.Custom(func(t *rapid.T) *rpcpb.Envelope {
		return &rpcpb.Envelope{
			Topic:  rapid.Uint32().Draw(t, "topic"),
			Head:   fields.Draw(t, "head"),
			Blobs:  rapid.SliceOfN(fields, 0, 4).Draw(t, "blobs"),
			Failed: rapid.Bool().Draw(t, "failed"),
		}
	})
	messages = rapid.Custom(func(t *rapid.T) proto.Message {
		if rapid.Bool().Draw(t, "alone") {
			return envelopes.Draw(t, "envelope")
		}
		return &rpcpb.Bundle{Envelopes: rapid.SliceOfN(envelopes, 0, 4).Draw(t, "envelopes")}
	})
)

func split(t *rapid.T, encoded []byte) (pieces mem.BufferSlice) {
	for _, size := range rapid.SliceOf(rapid.IntRange(0, 600)).Draw(t, "pieces") {
		size = min(size, len(encoded))
		pieces, encoded = append(pieces, mem.SliceBuffer(encoded[:size])), encoded[size:]
	}
	return append(pieces, mem.SliceBuffer(encoded))
}

func TestCodecAgreesWithProtobuf(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		message := messages.Draw(t, "message")
		want, _ := proto.Marshal(message)
		got, err := Codec{}.Marshal(message)
		if err != nil || !bytes.Equal(got.Materialize(), want) {
			t.Fatalf("the encodings differ (%v)", err)
		}
		decoded := message.ProtoReflect().New().Interface()
		err = Codec{}.Unmarshal(split(t, want), decoded)
		clear(want) // gRPC reuses its buffers.
		if err != nil || !proto.Equal(decoded, message) {
			t.Fatalf("the message changed (%v)", err)
		}
	})
}

func TestLargeBlobsAreNotCopied(t *testing.T) {
	blob := make([]byte, borrowBytes)
	out := encodeBatch(&rpcpb.Bundle{Envelopes: []*rpcpb.Envelope{{Head: []byte("head"), Blobs: [][]byte{blob}}}})
	if len(out) != 2 || &out[1].ReadOnlyData()[0] != &blob[0] {
		t.Fatal("the blob is not sent from where it lies")
	}
}

func TestUnknownFieldsAreSkipped(t *testing.T) {
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 20, protowire.VarintType), 300)
	unknown = protowire.AppendFixed32(protowire.AppendTag(unknown, 21, protowire.Fixed32Type), 1)
	unknown = protowire.AppendFixed64(protowire.AppendTag(unknown, 22, protowire.Fixed64Type), 1)
	unknown = protowire.AppendString(protowire.AppendTag(unknown, 23, protowire.BytesType), "new")
	sent := &rpcpb.Bundle{Envelopes: []*rpcpb.Envelope{{Topic: 1}, {Topic: 2}}}
	sent.ProtoReflect().SetUnknown(unknown)
	sent.Envelopes[0].ProtoReflect().SetUnknown(unknown)
	encoded, _ := proto.Marshal(sent)
	got := new(rpcpb.Bundle)
	err := Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, got)
	if err != nil || !proto.Equal(got, &rpcpb.Bundle{Envelopes: []*rpcpb.Envelope{{Topic: 1}, {Topic: 2}}}) {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestDamagedInputIsRefusedOrReadAsProtobufReadsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		encoded, _ := proto.Marshal(&rpcpb.Bundle{Envelopes: rapid.SliceOfN(envelopes, 1, 3).Draw(t, "envelopes")})
		at := rapid.IntRange(0, len(encoded)-1).Draw(t, "at")
		truncated := rapid.Bool().Draw(t, "truncated")
		if truncated {
			encoded = encoded[:at]
		} else {
			encoded[at] = rapid.Byte().Draw(t, "byte")
		}
		got, want := new(rpcpb.Bundle), new(rpcpb.Bundle)
		err := Codec{}.Unmarshal(split(t, encoded), got)
		wantErr := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, want)
		if truncated && (err == nil) != (wantErr == nil) || err == nil && wantErr == nil && !proto.Equal(got, want) {
			t.Fatalf("we say %v and protobuf says %v", err, wantErr)
		}
	})
}
