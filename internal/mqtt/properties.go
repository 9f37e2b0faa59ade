package mqtt

import (
	"encoding/binary"
	"iter"
)

// Property is the identifier of one.
type Property uint8

// The properties that a server reads or writes.
const (
	PayloadFormat     Property = 0x01
	MessageExpiry     Property = 0x02
	ContentType       Property = 0x03
	ResponseTopic     Property = 0x08
	CorrelationData   Property = 0x09
	SubscriptionID    Property = 0x0b
	SessionExpiry     Property = 0x11
	AssignedClientID  Property = 0x12
	AuthMethod        Property = 0x15
	AuthData          Property = 0x16
	RequestProblems   Property = 0x17
	WillDelay         Property = 0x18
	RequestResponse   Property = 0x19
	ReasonString      Property = 0x1f
	ReceiveMaximum    Property = 0x21
	TopicAliasMaximum Property = 0x22
	TopicAlias        Property = 0x23
	UserProperty      Property = 0x26
	MaximumPacketSize Property = 0x27
)

// A property's form is the bytes of its number, or one of these.
const (
	formVarint = 5 + iota
	formText
	formBinary
	formPair
)

var forms = [64]uint8{
	PayloadFormat: 1, RequestProblems: 1, RequestResponse: 1, ReceiveMaximum: 2, TopicAliasMaximum: 2, TopicAlias: 2,
	MessageExpiry: 4, SessionExpiry: 4, WillDelay: 4, MaximumPacketSize: 4, SubscriptionID: formVarint,
	ContentType: formText, ResponseTopic: formText, AssignedClientID: formText, AuthMethod: formText, ReasonString: formText,
	CorrelationData: formBinary, AuthData: formBinary, UserProperty: formPair,
}

// The sets of properties that a client may send, a bit for each.
const (
	ofAny        = 1 << UserProperty
	ofMessage    = ofAny | 1<<PayloadFormat | 1<<MessageExpiry | 1<<ContentType | 1<<ResponseTopic | 1<<CorrelationData
	ofPublish    = ofMessage | 1<<TopicAlias
	ofWill       = ofMessage | 1<<WillDelay
	ofAck        = ofAny | 1<<ReasonString
	ofSubscribe  = ofAny | 1<<SubscriptionID
	ofDisconnect = ofAck | 1<<SessionExpiry
	ofConnect    = ofAny | 1<<SessionExpiry | 1<<ReceiveMaximum | 1<<MaximumPacketSize | 1<<TopicAliasMaximum |
		1<<RequestResponse | 1<<RequestProblems | 1<<AuthMethod | 1<<AuthData

	neverZero = 1<<ReceiveMaximum | 1<<MaximumPacketSize | 1<<SubscriptionID
)

// Properties is an encoded list, without its length.
type Properties []byte

// Value is one of them. Name is that of a user property.
type Value struct {
	Property    Property
	Number      uint32
	Name, Bytes []byte
}

// MaxText is the most bytes of any text or binary value.
const MaxText = 1<<16 - 1

// All yields them in order, as far as they are well formed.
func (p Properties) All() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for r := (reader{rest: p}); len(r.rest) > 0; {
			if v := r.property(); r.err != nil || !yield(v) {
				return
			}
		}
	}
}

// Get returns the first of a kind.
func (p Properties) Get(property Property) (_ Value, present bool) {
	for v := range p.All() {
		if v.Property == property {
			return v, true
		}
	}
	return Value{}, false
}

// Number returns that of a property, or the default if it is absent.
func (p Properties) Number(property Property, absent uint32) uint32 {
	if v, present := p.Get(property); present {
		return v.Number
	}
	return absent
}

// Add appends one.
func (p Properties) Add(v Value) Properties {
	switch p = append(p, byte(v.Property)); forms[v.Property] {
	case 1:
		return append(p, byte(v.Number))
	case 2:
		return be.AppendUint16(p, uint16(v.Number))
	case 4:
		return be.AppendUint32(p, v.Number)
	case formVarint:
		return binary.AppendUvarint(p, uint64(v.Number))
	case formPair:
		p = appendSized(p, v.Name)
	}
	return appendSized(p, v.Bytes)
}

func (p Properties) size(version Version) int {
	if version < V5 {
		return 0
	}
	return varintSize(len(p)) + len(p)
}

func (p Properties) append(dst []byte, version Version) []byte {
	if version < V5 {
		return dst
	}
	return append(binary.AppendUvarint(dst, uint64(len(p))), p...)
}

func (r *reader) property() (v Value) {
	id := r.varint()
	if r.require(id < uint32(len(forms)) && forms[id] != 0, Malformed, "has a property that no client sends"); r.err != nil {
		return v
	}
	switch v.Property = Property(id); forms[id] {
	case formVarint:
		v.Number = r.varint()
	case formPair:
		v.Name, v.Bytes = r.text(), r.text()
	case formText:
		v.Bytes = r.text()
	case formBinary:
		v.Bytes = r.binary()
	default:
		v.Number = r.number(int(forms[id]))
	}
	return v
}

func (r *reader) properties(version Version, allowed uint64) Properties {
	if version < V5 {
		return nil
	}
	all := r.take(int(r.varint()))
	list, seen := reader{rest: all, of: r.of}, uint64(0)
	for len(list.rest) > 0 {
		v := list.property()
		bit := uint64(1) << v.Property
		list.require(allowed&bit != 0, Malformed, "has a property of another kind of packet")
		list.require(seen&bit == 0, ProtocolError, "has a property twice")
		list.require(v.Number <= 1 || forms[v.Property] != 1, ProtocolError, "has a switch that is neither 0 nor 1")
		list.require(v.Number != 0 || neverZero&bit == 0, ProtocolError, "has a limit or an identifier of 0")
		list.require(v.Property != ResponseTopic || IsTopic(v.Bytes), ProtocolError, "has a response topic that is no topic")
		seen |= bit &^ ofAny
	}
	if list.err != nil {
		r.rest, r.err = nil, list.err
	}
	return all
}
