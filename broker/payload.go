package broker

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Message is what a client publishes or receives. Its slices are views, and are read-only.
type Message struct {
	Exchange, Key []byte
	Properties    []byte // flags and property list, as on the wire
	Body          []byte
}

// payload is a message as queues store it. Every length and count is a uvarint.
//
//	| version 1 | flags 1 | exchange | key | CC keys | BCC keys | author | properties | body, to the end |
//
//	exchange, key, author, properties:  | length | bytes |
//	CC keys, BCC keys:          | count | length | bytes | length | bytes | ...
//	flags:                      bit 0: the x-death header is the broker's own
//	                            bit 1, from the second level: there is an author
type payload struct {
	Message
	cc, bcc []string // further keys that it was routed by, and that a dead letter is routed by again
	died    bool
	// author is the user who chose the keys, if topic permissions limit that choice.
	author string
}

const (
	payloadVersion = 1
	flagDied       = 1 << 0
	flagAuthor     = 1 << 1
	// maxName is the longest exchange name or routing key that the protocol can deliver, in bytes.
	maxName = 255
)

var errPayloadMalformed = errors.New("the stored message is malformed")

// appendHead appends everything but the body.
func (p *payload) appendHead(dst []byte) []byte {
	var flags byte
	if p.died {
		flags = flagDied
	}
	if p.author != "" {
		flags |= flagAuthor
	}
	dst = append(dst, payloadVersion, flags)
	dst = appendSized(appendSized(dst, p.Exchange), p.Key)
	dst = appendKeys(appendKeys(dst, p.cc), p.bcc)
	if p.author != "" {
		dst = appendSized(dst, p.author)
	}
	return appendSized(dst, p.Properties)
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

func (p *payload) decode(stored []byte) error {
	if len(stored) < 2 {
		return errPayloadMalformed
	}
	if stored[0] != payloadVersion {
		return fmt.Errorf("the stored message has format %d, but this release reads format %d: upgrade this node", stored[0], payloadVersion)
	}
	r := payloadReader{rest: stored[2:]}
	p.died = stored[1]&flagDied != 0
	p.Exchange, p.Key = r.sized(), r.sized()
	p.cc, p.bcc = r.keys(), r.keys()
	if stored[1]&flagAuthor != 0 {
		p.author = string(r.sized())
	}
	p.Properties = r.sized()
	p.Body = r.rest
	if r.failed || len(p.Exchange) > maxName || len(p.Key) > maxName {
		return errPayloadMalformed
	}
	return nil
}

type payloadReader struct {
	rest   []byte
	failed bool
}

// length reads a length or a count, neither of which can exceed the bytes that are left.
func (r *payloadReader) length() int {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 || value > uint64(len(r.rest)-n) {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return int(value)
}

func (r *payloadReader) sized() []byte {
	n := r.length()
	value := r.rest[:n:n]
	r.rest = r.rest[n:]
	return value
}

func (r *payloadReader) keys() (keys []string) {
	for n := r.length(); n > 0 && !r.failed; n-- {
		keys = append(keys, string(r.sized()))
	}
	return keys
}

// Open returns the message in a stored payload.
func Open(stored []byte) (Message, error) {
	var p payload
	err := p.decode(stored)
	return p.Message, err
}

// OpenDelivery is Open for a delivery from q. It adds x-delivery-count where RabbitMQ would.
func OpenDelivery(q *topology.Queue, d queue.Delivery, stored []byte) (Message, error) {
	m, err := Open(stored)
	if err != nil || d.Returns == 0 || !q.Behaviour.Quorum && !q.Behaviour.Settings.DeliveryLimit.Set {
		return m, err
	}
	properties, err := amqp.ParseProperties(m.Properties)
	if err != nil {
		return m, errPayloadMalformed
	}
	properties.Flags |= amqp.FlagHeaders
	properties.Headers = amqp.SetFields(properties.Headers, amqp.Table{"x-delivery-count": int64(d.Returns)})
	m.Properties = properties.Append(nil)
	return m, nil
}
