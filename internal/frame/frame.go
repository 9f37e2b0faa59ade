package frame

import (
	"encoding/binary"
	"strconv"
	"strings"
)

// Frame is one unit on the wire:
//
//	| type 1 | channel 2 | size 4 | payload, size bytes | 0xCE |
type Frame struct {
	Type    Type
	Channel uint16
	Payload []byte
}

// Type says what a frame's payload is.
type Type uint8

// The frame types.
const (
	TypeMethod    Type = 1
	TypeHeader    Type = 2
	TypeBody      Type = 3
	TypeHeartbeat Type = 8
)

const (
	// ProtocolHeader is what a client sends first.
	ProtocolHeader = "AMQP\x00\x00\x09\x01"
	// MinSize is the lowest frame_max that the specification lets peers agree on, in bytes.
	MinSize = 4096
	// MaxSize is the highest frame_max that a Reader supports, in bytes. It is RabbitMQ's default.
	MaxSize = 128 << 10

	prefixSize = 7
	overhead   = prefixSize + 1
	endMarker  = 0xCE
	// quotedOctets is how much of a bad payload an error shows.
	quotedOctets = 16
)

var be = binary.BigEndian

// parse returns the first frame in data and its length, which is zero if the frame is incomplete.
// Some clients leave the overhead out of frame_max, so as in RabbitMQ only the payload must fit it.
func parse(data []byte, frameMax int) (Frame, int, error) {
	if len(data) < prefixSize {
		return Frame{}, 0, nil
	}
	f := Frame{Type: Type(data[0]), Channel: be.Uint16(data[1:])}
	size := be.Uint32(data[3:])
	if uint64(size) > uint64(frameMax) {
		return f, 0, f.malformed("{frame_too_large," + strconv.FormatUint(uint64(size), 10) + "," + strconv.Itoa(frameMax-overhead) + "}")
	}
	end := prefixSize + int(size)
	if len(data) <= end {
		return Frame{}, 0, nil
	}
	f.Payload = data[prefixSize:end:end]
	if data[end] != endMarker {
		return f, 0, f.malformed("{invalid_frame_end_marker," + strconv.Itoa(int(data[end])) + "}")
	}
	if (f.Type < TypeMethod || f.Type > TypeBody) && f.Type != TypeHeartbeat {
		return f, 0, f.malformed("unknown_frame")
	}
	return f, end + 1, nil
}

// Method returns the method that the frame carries, or zero.
func (f Frame) Method() Method {
	if f.Type != TypeMethod || len(f.Payload) < methodSize {
		return 0
	}
	return Method(be.Uint32(f.Payload))
}

// Unexpected is the error for a frame of this type on this channel.
func (f Frame) Unexpected() error {
	return Errorf(UnexpectedFrame, "type %d, all octets = %s", f.Type, octets(f.Payload))
}

func (f Frame) malformed(why string) error {
	return Errorf(FrameError, "type %d, all octets = %s: %s", f.Type, octets(f.Payload), why)
}

// octets quotes bytes in the notation of RabbitMQ's reply texts.
func octets(data []byte) string {
	var quoted []string
	for _, b := range data[:min(len(data), quotedOctets)] {
		quoted = append(quoted, strconv.Itoa(int(b)))
	}
	if len(data) > quotedOctets {
		quoted = append(quoted, "...")
	}
	return "<<" + strings.Join(quoted, ",") + ">>"
}
