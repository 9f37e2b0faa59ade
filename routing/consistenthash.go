package routing

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"strconv"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const consistentHashType = "x-consistent-hash"

// consistentHash matches one binding, by weighted rendezvous hashing: each destination draws a
// distance from the message's hash and its own name, divides it by its weight, and the nearest wins.
// So a message's destination depends on the set of bindings and not on their history, and adding or
// removing one moves only the messages that it wins.
//
// All nodes must agree, across releases too: the arithmetic in this file is a stored format.
type consistentHash struct {
	chain
	header    string
	hasHeader bool
	property  string // empty unless a property is hashed
}

type hashShare struct {
	seed   uint64
	weight float64
}

func newConsistentHash(x *topology.Exchange) (matcher, error) {
	header, hasHeader, headerErr := x.NameArgument("hash-header")
	property, hasProperty, propertyErr := x.NameArgument("hash-property")
	switch err := cmp.Or(headerErr, propertyErr); {
	case err != nil:
		return nil, err
	case hasHeader && hasProperty:
		return nil, errs.New(errs.Invalid, "hash-header and hash-property are mutually exclusive")
	case hasProperty && property != "correlation_id" && property != "message_id" && property != "timestamp":
		return nil, errs.New(errs.Invalid, "Unsupported property: %s", property)
	}
	return &consistentHash{header: header, hasHeader: hasHeader, property: property}, nil
}

func (*consistentHash) prepare(b *binding) error {
	weight, err := strconv.ParseInt(b.key, 10, 64)
	if err != nil {
		return errs.New(errs.Invalid, "The binding key must be an integer: %s", erlangBinary(b.key))
	}
	if weight < 1 {
		return errs.New(errs.Invalid, "The binding key must be greater than 0")
	}
	// A queue and an exchange may share a name.
	name := strconv.AppendBool([]byte(b.destination), b.isExchange)
	b.share = hashShare{seed: hashBytes(name), weight: float64(weight)}
	return nil
}

func (c *consistentHash) match(w *walk, m *topology.Routable) {
	hash := c.hashMessage(m)
	var winner *binding
	var nearest float64
	for b := range c.all {
		draw := mix(hash ^ b.share.seed)
		// Since -log2(u) >= 1-u, most bindings lose without a logarithm.
		if winner != nil && float64(^draw>>(64-fractionBits))/b.share.weight > nearest {
			continue
		}
		distance := float64(negativeLog2(draw)) / b.share.weight
		if winner == nil || distance < nearest || distance == nearest && b.share.seed < winner.share.seed {
			winner, nearest = b, distance
		}
	}
	if winner != nil {
		w.follow(winner)
	}
}

// hashMessage gives all messages that lack the header or property one hash, as RabbitMQ does.
func (c *consistentHash) hashMessage(m *topology.Routable) uint64 {
	p := m.Properties
	switch {
	case !c.hasHeader && c.property == "":
		return hashBytes(m.Key)
	case p == nil:
		return c.hashMessage(&topology.Routable{Properties: &amqp.Properties{}})
	case c.hasHeader:
		value, _ := amqp.FindField(p.Headers, c.header)
		return hashBytes([]byte(amqp.Fingerprint(amqp.Table{"": value})))
	case c.property == "correlation_id":
		return hashBytes(p.CorrelationID)
	case c.property == "message_id":
		return hashBytes(p.MessageID)
	}
	return hashBytes(binary.BigEndian.AppendUint64(nil, p.Timestamp))
}

// hashBytes is FNV-1a, mixed so that keys which differ in their last byte differ everywhere.
func hashBytes(b []byte) uint64 {
	hash := uint64(0xcbf29ce484222325)
	for _, c := range b {
		hash = (hash ^ uint64(c)) * 0x100000001b3
	}
	return mix(hash)
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

const fractionBits = 32

// negativeLog2 returns -log2(draw / 2^64) in fixed point, rounded up. It uses integers because
// math.Log differs between processors in its last bit.
func negativeLog2(draw uint64) uint64 {
	zeros := bits.LeadingZeros64(draw | 1)
	mantissa := (draw | 1) << zeros // from 1 up to 2, with 63 bits after the point
	var fraction uint64
	for range fractionBits {
		// Squaring doubles the logarithm, which brings its next bit before the point.
		mantissa, _ = bits.Mul64(mantissa, mantissa)
		bit := mantissa >> 63
		fraction = fraction<<1 | bit
		mantissa <<= 1 - bit
	}
	return uint64(zeros+1)<<fractionBits - fraction
}
