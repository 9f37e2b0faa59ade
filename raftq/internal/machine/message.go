package machine

import (
	"cmp"
	"encoding/binary"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// message is all that a queue remembers of one message.
type message struct {
	id       queue.MessageID
	arrived  instant
	lifetime uint64 // milliseconds from its arrival to its expiry, plus one; 0 if it has no TTL
	timing   int64  // its delay or, once it is a dead letter, its time of death
	labels
	size     uint32 // of its publish record
	bodySize uint32
	returns  uint32
	traits
	remarks
}

type traits struct {
	priority    uint8 // as capped on arrival
	persistent  bool
	redelivered bool
	parked      bool
	reason      queue.Reason // of a dead letter or a parked message
}

func (msg *message) deadline() instant {
	if msg.lifetime == 0 {
		return never
	}
	return msg.arrived.after(msg.lifetime - 1)
}

// due is when a message that is not a dead letter became ready, or will.
func (msg *message) due() instant { return msg.arrived + instant(msg.timing) }

func (msg *message) setDelay(milliseconds uint64) { msg.timing = int64(min(milliseconds, horizon)) }

func (msg *message) wasDelayed() bool { return msg.timing != 0 }

// diedAt is in Unix milliseconds.
func (msg *message) diedAt() int64 { return msg.timing }

// place is the order of delivery within a priority. Without delays it is the order of ids.
type place struct {
	due instant
	id  queue.MessageID
}

func (p place) precedes(other place) bool {
	return p.due < other.due || p.due == other.due && p.id < other.id
}

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.due, other.due), cmp.Compare(p.id, other.id))
}

func (msg *message) place() place { return place{msg.due(), msg.id} }

func (msg *message) precedes(other *message) bool { return msg.place().precedes(other.place()) }

// Which fields differ from those of the previous message. The values are stored.
const (
	differsID = 1 << iota
	differsSize
	differsOverhead
	differsArrived
	differsLifetime
	differsReturns
	differsTiming
	differsTraits
)

// The layout of the traits as a number. The values are stored. The byte of differences is full, so a
// further field follows the traits, announced by one of their unused bits.
const (
	traitPersistent    = 1 << 0
	traitRedelivered   = 1 << 1
	traitReasonShift   = 2
	traitReasonMask    = 0xf
	traitPriorityShift = 6
	traitParkedShift   = 14
	traitTurnFollows   = 1 << 15
	traitKeyFollows    = 1 << 16
	traitTenantFollows = 1 << 17
	traitRemarksFollow = 1 << 18
	traitUnusedShift   = 19
)

// appendAfter encodes msg as its difference from the previous message. Neighbours mostly share an
// entry, a size and a TTL, so a message takes one byte at best and seldom more than twelve.
//
//	| which differ 1 | id | size | size - body size | arrived | lifetime | returns | timing | traits | turn | key 8 | tenant 8 | remarks |
//
// Each field is a varint, present only if its bit is set. The id is counted from the end of the
// previous record and arrived and timing from the previous message's; those three are signed.
// The traits say whether the last four differ, and the turn is counted like arrived.
func (msg *message) appendAfter(dst []byte, previous *message) []byte {
	at := len(dst)
	dst = append(dst, 0)
	if gap := msg.id - previous.id - queue.MessageID(previous.size); gap != 0 {
		dst[at] |= differsID
		dst = binary.AppendVarint(dst, int64(gap))
	}
	if msg.size != previous.size {
		dst[at] |= differsSize
		dst = binary.AppendUvarint(dst, uint64(msg.size))
	}
	if overhead := msg.size - msg.bodySize; overhead != previous.size-previous.bodySize {
		dst[at] |= differsOverhead
		dst = binary.AppendUvarint(dst, uint64(overhead))
	}
	if msg.arrived != previous.arrived {
		dst[at] |= differsArrived
		dst = binary.AppendVarint(dst, int64(msg.arrived-previous.arrived))
	}
	if msg.lifetime != previous.lifetime {
		dst[at] |= differsLifetime
		dst = binary.AppendUvarint(dst, msg.lifetime)
	}
	if msg.returns != previous.returns {
		dst[at] |= differsReturns
		dst = binary.AppendUvarint(dst, uint64(msg.returns))
	}
	if msg.timing != previous.timing {
		dst[at] |= differsTiming
		dst = binary.AppendVarint(dst, msg.timing-previous.timing)
	}
	if msg.traits != previous.traits || msg.labels != previous.labels || msg.remarks != previous.remarks {
		dst[at] |= differsTraits
		dst = msg.appendTraits(dst, previous)
	}
	return dst
}

func (msg *message) appendTraits(dst []byte, previous *message) []byte {
	newTurn, newKey, newTenant := msg.turn != previous.turn, msg.key != previous.key, msg.tenant != previous.tenant
	follow := uint64(flagIf(newTurn, 1))*traitTurnFollows | uint64(flagIf(newKey, 1))*traitKeyFollows | uint64(flagIf(newTenant, 1))*traitTenantFollows
	follow |= uint64(flagIf(msg.remarks != previous.remarks, 1)) * traitRemarksFollow
	if dst = binary.AppendUvarint(dst, msg.pack()|follow); newTurn {
		dst = binary.AppendVarint(dst, int64(msg.turn-previous.turn))
	}
	if newKey {
		dst = le.AppendUint64(dst, uint64(msg.key))
	}
	if newTenant {
		dst = le.AppendUint64(dst, uint64(msg.tenant))
	}
	if msg.remarks != previous.remarks {
		dst = appendUnsigned(dst, uint64(msg.unfailed), uint64(msg.annotations), uint64(msg.annotationsSize))
	}
	return dst
}

// advance turns msg into the message that appendAfter wrote after it.
func (msg *message) advance(r *reader) {
	differs := r.byte()
	msg.id += queue.MessageID(msg.size)
	if differs == 0 {
		return
	}
	if differs&differsID != 0 {
		msg.id += queue.MessageID(r.signed())
	}
	overhead := msg.size - msg.bodySize
	if differs&differsSize != 0 {
		msg.size = uint32(r.unsigned())
	}
	if differs&differsOverhead != 0 {
		overhead = uint32(r.unsigned())
	}
	msg.bodySize = msg.size - overhead
	if differs&differsArrived != 0 {
		msg.arrived += instant(r.signed())
	}
	if differs&differsLifetime != 0 {
		msg.lifetime = r.unsigned()
	}
	if differs&differsReturns != 0 {
		msg.returns = uint32(r.unsigned())
	}
	if differs&differsTiming != 0 {
		msg.timing += r.signed()
	}
	if differs&differsTraits != 0 {
		msg.readTraits(r)
	}
}

func (msg *message) readTraits(r *reader) {
	packed := r.unsigned()
	r.require(packed>>traitUnusedShift == 0)
	msg.traits = unpackTraits(packed)
	if packed&traitTurnFollows != 0 {
		msg.turn += uint64(r.signed())
	}
	if packed&traitKeyFollows != 0 {
		msg.key = digest(r.fixed())
	}
	if packed&traitTenantFollows != 0 {
		msg.tenant = digest(r.fixed())
	}
	if packed&traitRemarksFollow != 0 {
		msg.remarks = remarks{unfailed: uint16(r.unsigned()), annotations: queue.MessageID(r.unsigned()), annotationsSize: uint32(r.unsigned())}
	}
}

func (t traits) pack() uint64 {
	flags := flagIf(t.persistent, traitPersistent) | flagIf(t.redelivered, traitRedelivered)
	return uint64(flags) | uint64(t.reason)<<traitReasonShift | uint64(t.priority)<<traitPriorityShift |
		uint64(flagIf(t.parked, 1))<<traitParkedShift
}

func unpackTraits(packed uint64) traits {
	return traits{
		priority:    uint8(packed >> traitPriorityShift),
		persistent:  packed&traitPersistent != 0,
		redelivered: packed&traitRedelivered != 0,
		parked:      packed>>traitParkedShift&1 != 0,
		reason:      queue.Reason(packed >> traitReasonShift & traitReasonMask),
	}
}

// tally sums a set of messages.
type tally struct {
	messages, bytes, persistent uint64
}

func (t *tally) add(msg *message) {
	t.messages++
	t.bytes += uint64(msg.bodySize)
	t.persistent += uint64(flagIf(msg.persistent, 1))
}

func (t *tally) remove(msg *message) {
	t.messages--
	t.bytes -= uint64(msg.bodySize)
	t.persistent -= uint64(flagIf(msg.persistent, 1))
}
