package mqtt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

// Version is a protocol level.
type Version uint8

// The versions.
const (
	V31 Version = 3 + iota
	V311
	V5
)

// Type is the high half of a packet's first byte.
type Type uint8

// The types.
const (
	TypeConnect Type = 1 + iota
	TypeConnAck
	TypePublish
	TypePubAck
	TypePubRec
	TypePubRel
	TypePubComp
	TypeSubscribe
	TypeSubAck
	TypeUnsubscribe
	TypeUnsubAck
	TypePingReq
	TypePingResp
	TypeDisconnect
	TypeAuth
)

func (t Type) String() string {
	return [...]string{
		"packet of type 0", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
		"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
	}[t&0xf]
}

// flags is the low half, which only a publish chooses.
func (t Type) flags() byte {
	if t == TypePubRel || t == TypeSubscribe || t == TypeUnsubscribe {
		return 2
	}
	return 0
}

// Code is a reason code of version 5. Those from Unspecified on are failures.
type Code uint8

// The codes that a server has use for.
const (
	Success             Code = 0x00
	NoSubscribers       Code = 0x10
	NoSubscription      Code = 0x11
	Unspecified         Code = 0x80
	Malformed           Code = 0x81
	ProtocolError       Code = 0x82
	ImplementationError Code = 0x83
	UnsupportedVersion  Code = 0x84
	BadClientID         Code = 0x85
	BadCredentials      Code = 0x86
	NotAuthorized       Code = 0x87
	Unavailable         Code = 0x88
	Busy                Code = 0x89
	ShuttingDown        Code = 0x8b
	BadAuthMethod       Code = 0x8c
	TakenOver           Code = 0x8e
	BadFilter           Code = 0x8f
	BadTopic            Code = 0x90
	UnknownPacketID     Code = 0x92
	BadAlias            Code = 0x94
	TooLarge            Code = 0x95
	QuotaExceeded       Code = 0x97
	Administrative      Code = 0x98
	ConnectTimeOver     Code = 0xa0
)

// Error is a reason to close a connection.
type Error struct {
	Code Code
	Text string
}

// Errorf returns one with a formatted text.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Text }

// Header is the beginning of every packet.
//
//	| type, flags 1 | length of the rest, 1 to 4 bytes |
type Header struct {
	Type   Type
	Flags  byte
	Length int
	Size   int // of the header itself
}

const (
	maxLengthBytes = 4
	// MaxLength is the most that a header can announce.
	MaxLength = 1<<(7*maxLengthBytes) - 1
)

// ParseHeader returns a Size of zero if b holds only a part of one.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < 2 {
		return Header{}, nil
	}
	length, n := binary.Uvarint(b[1:min(len(b), 1+maxLengthBytes)])
	h := Header{Type: Type(b[0] >> 4), Flags: b[0] & 0xf, Length: int(length), Size: 1 + n}
	switch {
	case h.Type != TypePublish && h.Flags != h.Type.flags():
		return Header{}, Errorf(Malformed, "a %v has the flags %04b, expected %04b", h.Type, h.Flags, h.Type.flags())
	case n > 0:
		return h, nil
	case len(b) > maxLengthBytes:
		return Header{}, Errorf(Malformed, "the length of a %v takes more than %d bytes", h.Type, maxLengthBytes)
	}
	return Header{}, nil
}

func appendHeader(dst []byte, t Type, flags byte, length int) []byte {
	return binary.AppendUvarint(append(dst, byte(t)<<4|flags), uint64(length))
}

func varintSize(n int) int {
	size := 1
	for ; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

var be = binary.BigEndian

func appendSized[T string | []byte](dst []byte, value T) []byte {
	return append(be.AppendUint16(dst, uint16(len(value))), value...)
}

// reader keeps its first failure, and returns zero values from then on.
type reader struct {
	rest []byte
	of   Type
	err  *Error
}

func (r *reader) require(ok bool, code Code, problem string) {
	if !ok && r.err == nil {
		r.rest, r.err = nil, Errorf(code, "a %v %s", r.of, problem)
	}
}

// end fails if anything is left.
func (r *reader) end() error {
	if r.require(len(r.rest) == 0, Malformed, "has bytes after its last field"); r.err != nil {
		return r.err
	}
	return nil
}

func (r *reader) take(n int) (taken []byte) {
	if r.require(n <= len(r.rest), Malformed, "is cut short"); r.err == nil {
		taken, r.rest = r.rest[:n:n], r.rest[n:]
	}
	return taken
}

func (r *reader) number(size int) (n uint32) {
	for _, b := range r.take(size) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (r *reader) varint() uint32 {
	n, size := binary.Uvarint(r.rest[:min(len(r.rest), maxLengthBytes)])
	r.require(size > 0, Malformed, "has a number that does not end")
	r.take(size)
	return uint32(n)
}

func (r *reader) packetID() uint16 {
	id := uint16(r.number(2))
	r.require(id != 0, ProtocolError, "has the packet id 0")
	return id
}

func (r *reader) binary() []byte { return r.take(int(r.number(2))) }

func (r *reader) text() []byte {
	text := r.binary()
	r.require(utf8.Valid(text) && bytes.IndexByte(text, 0) < 0, Malformed, "has text that is not UTF-8, or holds a zero")
	return text
}
