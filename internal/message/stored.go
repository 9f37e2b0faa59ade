package message

import (
	"encoding/binary"
	"errors"
)

// Stored is a message as queues store it. Every length and count is a uvarint.
//
//	| version 1 | flags 1 | exchange | key | CC keys | BCC keys | author | properties | body, to the end |
//
//	exchange, key, author, properties:  | length | bytes |
//	CC keys, BCC keys:          | count | length | bytes | length | bytes | ...
//	flags:                      bit 0: the x-death header is the broker's own
//	                            bit 1, from the second level: there is an author
//	                            bits 4 to 7: the Protocol
type Stored struct {
	Message
	CC, BCC []string // further keys that it was routed by, and that a dead letter is routed by again
	Died    bool
	// Author names the rights of whoever chose the keys, if topic permissions limit that choice.
	Author string
}

const (
	storedVersion = 1
	flagDied      = 1 << 0
	flagAuthor    = 1 << 1
	flagsUnused   = 3 << 2
	protocolShift = 4
	// MaxName is the longest exchange name or routing key that the protocol can deliver, in bytes.
	MaxName = 255
)

var errMalformed = errors.New("the stored message is malformed")

// AppendHead appends everything but the body.
func (s *Stored) AppendHead(dst []byte) []byte {
	flags := byte(s.Protocol) << protocolShift
	if s.Died {
		flags |= flagDied
	}
	if s.Author != "" {
		flags |= flagAuthor
	}
	dst = append(dst, storedVersion, flags)
	dst = appendSized(appendSized(dst, s.Exchange), s.Key)
	dst = appendKeys(appendKeys(dst, s.CC), s.BCC)
	if s.Author != "" {
		dst = appendSized(dst, s.Author)
	}
	if s.Properties == nil && s.Protocol == AMQP091 {
		return append(dst, 2, 0, 0) // A word of flags that names no property.
	}
	return appendSized(dst, s.Properties)
}

func appendSized[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func appendKeys(dst []byte, keys []string) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(keys)))
	for _, key := range keys {
		dst = appendSized(dst, key)
	}
	return dst
}

// Decode makes s a view of what AppendHead wrote and the body after it.
func (s *Stored) Decode(stored []byte) error {
	if len(stored) < 2 {
		return errMalformed
	}
	if s.Protocol = Protocol(stored[1] >> protocolShift); stored[0] != storedVersion || stored[1]&flagsUnused != 0 || s.Protocol >= protocols {
		return errors.New("the stored message was written by a later release: upgrade this node")
	}
	r := reader{rest: stored[2:]}
	s.Died = stored[1]&flagDied != 0
	s.Exchange, s.Key = r.sized(), r.sized()
	s.CC, s.BCC = r.keys(), r.keys()
	if stored[1]&flagAuthor != 0 {
		s.Author = string(r.sized())
	}
	s.Properties = r.sized()
	s.Body = r.rest
	if r.failed || len(s.Exchange) > MaxName || len(s.Key) > MaxName {
		return errMalformed
	}
	return nil
}

type reader struct {
	rest   []byte
	failed bool
}

// length reads a length or a count, neither of which can exceed the bytes that are left.
func (r *reader) length() int {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 || value > uint64(len(r.rest)-n) {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return int(value)
}

func (r *reader) sized() []byte {
	n := r.length()
	value := r.rest[:n:n]
	r.rest = r.rest[n:]
	return value
}

func (r *reader) keys() (keys []string) {
	for n := r.length(); n > 0 && !r.failed; n-- {
		keys = append(keys, string(r.sized()))
	}
	return keys
}
