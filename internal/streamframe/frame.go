// Package streamframe is the encoding of RabbitMQ's stream protocol, for a server and for a client. It has no state and is no API.
//
//	frame:   | size of the rest 4 | key 2, with the top bit set in a response | version 2 | fields |
//	string:  | length 2, or -1 | bytes |
//	bytes:   | length 4, or -1 | bytes |
//	array:   | count 4 | elements |
//
// A request's fields mostly begin with a correlation id, and its response's with that and a code.
package streamframe

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/stream"
)

// Key names a command.
type Key uint16

// The commands, in the order of their keys.
const (
	DeclarePublisher Key = 1 + iota
	Publish
	PublishConfirm
	PublishError
	QuerySequence
	DeletePublisher
	Subscribe
	Deliver
	Credit
	StoreOffset
	QueryOffset
	Unsubscribe
	Create
	Delete
	Metadata
	MetadataUpdate
	PeerProperties
	SASLHandshake
	SASLAuthenticate
	Tune
	Open
	Close
	Heartbeat
	Route
	Partitions
	ConsumerUpdate
	CommandVersions
	Stats
	CreateSuperStream
	DeleteSuperStream

	// Response is added to the key of a request.
	Response Key = 0x8000
)

// Code says how a request went.
type Code uint16

// The codes, in order.
const (
	OK Code = 1 + iota
	NoStream
	SubscriptionExists
	NoSubscription
	StreamExists
	NotAvailable
	UnknownMechanism
	LoginRefused
	SASLError
	SASLChallenge
	LoopbackOnly
	VHostRefused
	UnknownFrame
	FrameTooLarge
	InternalError
	AccessRefused
	PreconditionFailed
	NoPublisher
	NoOffset
)

// The kinds of a place to read from. The last two are followed by eight bytes.
const (
	FromNowhere = iota
	FromFirst
	FromLast
	FromNext
	FromOffset
	FromTime
)

// SizeBytes is the length of a frame's size.
const SizeBytes = 4

var be = binary.BigEndian

// Writer appends the fields of one frame.
type Writer struct {
	b     []byte
	start int
}

// Begin adds a frame of version 1 to dst.
func Begin(dst []byte, key Key) Writer { return BeginVersion(dst, key, 1) }

// BeginVersion adds one of any version.
func BeginVersion(dst []byte, key Key, version uint16) Writer {
	return Writer{dst, len(dst)}.U32(0).U16(uint16(key)).U16(version)
}

// End returns all the bytes.
func (w Writer) End() []byte {
	be.PutUint32(w.b[w.start:], uint32(len(w.b)-w.start-SizeBytes))
	return w.b
}

// Fields returns those of a writer that began no frame, for Raw.
func (w Writer) Fields() []byte { return w.b }

func (w Writer) U8(n uint8) Writer   { return Writer{append(w.b, n), w.start} }
func (w Writer) U16(n uint16) Writer { return Writer{be.AppendUint16(w.b, n), w.start} }
func (w Writer) U32(n uint32) Writer { return Writer{be.AppendUint32(w.b, n), w.start} }
func (w Writer) U64(n uint64) Writer { return Writer{be.AppendUint64(w.b, n), w.start} }
func (w Writer) Code(c Code) Writer  { return w.U16(uint16(c)) }
func (w Writer) Count(n int) Writer  { return w.U32(uint32(n)) }
func (w Writer) Raw(b []byte) Writer { return Writer{append(w.b, b...), w.start} }

// Text cuts a string short that is too long for the protocol.
func (w Writer) Text(s string) Writer {
	s = s[:min(len(s), math.MaxInt16)]
	return Writer{append(w.U16(uint16(len(s))).b, s...), w.start}
}

// Texts adds an array of strings.
func (w Writer) Texts(all ...string) Writer {
	w = w.Count(len(all))
	for _, s := range all {
		w = w.Text(s)
	}
	return w
}

// Map adds an array of keys and values.
func (w Writer) Map(entries map[string]string) Writer {
	w = w.Count(len(entries))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		w = w.Text(key).Text(entries[key])
	}
	return w
}

// Chunk adds one as clients know it.
//
//	| 0x50 | type 1 | entries 2 | records 4 | time 8 | epoch 8 | first offset 8 | CRC 4 | length 4 | unused 8 | data |
func (w Writer) Chunk(c *stream.Chunk) Writer {
	return w.U8(0x50).U8(0).U16(c.Entries).U32(c.Records).U64(uint64(c.Time)).U64(1).U64(c.First).U32(c.CRC).Count(len(c.Data)).U64(0).Raw(c.Data)
}

// Reader takes fields from the front of a frame. After a failure it gives zeros, so it need be checked only at the end.
type Reader struct {
	Rest   []byte
	Failed bool
}

// Take returns a view of the next n bytes.
func (r *Reader) Take(n int) (b []byte) {
	if n > len(r.Rest) {
		*r = Reader{Failed: true}
		return make([]byte, min(n, 8))
	}
	b, r.Rest = r.Rest[:n:n], r.Rest[n:]
	return b
}

func (r *Reader) U8() uint8   { return r.Take(1)[0] }
func (r *Reader) U16() uint16 { return be.Uint16(r.Take(2)) }
func (r *Reader) U32() uint32 { return be.Uint32(r.Take(4)) }
func (r *Reader) U64() uint64 { return be.Uint64(r.Take(8)) }

// Short returns a view of a string, which is nil if it is null.
func (r *Reader) Short() []byte {
	if n := int16(r.U16()); n >= 0 {
		return r.Take(int(n))
	}
	return nil
}

// Text takes null for empty.
func (r *Reader) Text() string { return string(r.Short()) }

// Bytes takes null for empty.
func (r *Reader) Bytes() []byte { return r.Take(max(int(int32(r.U32())), 0)) }

// Count is that of an array of which no more than most elements are wanted. Each takes a byte or more.
func (r *Reader) Count(most int) int {
	if n := r.U32(); uint64(n) <= uint64(min(most, len(r.Rest))) {
		return int(n)
	}
	*r = Reader{Failed: true}
	return 0
}

// MaxElements bounds an array of strings or a map.
const MaxElements = 4096

// Texts reads an array of strings.
func (r *Reader) Texts() (all []string) {
	for n := r.Count(MaxElements); n > 0; n-- {
		all = append(all, r.Text())
	}
	return all
}

// Map reads an array of keys and values. Older clients end a frame before an empty one.
func (r *Reader) Map() map[string]string {
	entries := map[string]string{}
	if len(r.Rest) > 0 {
		for n := r.Count(MaxElements); n > 0; n-- {
			key := r.Text()
			entries[key] = r.Text()
		}
	}
	return entries
}

// Chunk reads what Writer.Chunk wrote, and whether that holds messages. RabbitMQ also sends its own bookkeeping.
func (r *Reader) Chunk() (c stream.Chunk, ofMessages bool) {
	r.U8()
	ofMessages = r.U8() == 0
	c.Entries, c.Records, c.Time = r.U16(), r.U32(), int64(r.U64())
	r.U64()
	c.First, c.CRC = r.U64(), r.U32()
	length := r.U32()
	r.U64()
	c.Data = r.Take(int(length))
	return c, ofMessages
}
