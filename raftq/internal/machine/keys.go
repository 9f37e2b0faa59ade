package machine

import (
	"maps"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// keys lets the messages of each key out one at a time. A message gets a number, its turn, when it
// joins its key, and keeps that until it leaves the queue. Outside the backlog it holds the key: with
// a sender, pausing before a retry, parked, or as a dead letter after a failure, which may yet be parked.
// A message of the backlog is ready if its turn has come and nothing holds its key. Otherwise it waits.
//
// A key has several holders only if its messages were out before the queue was ordered, or if a
// waiting one has been taken for a replay or parked.
type keys struct {
	byDigest map[digest]*key
	queued   uint64 // messages of the backlog that have a key
	free     uint64 // keys that nothing holds, each of which has one ready message
	stirred  []*key // whose lines may have a ready message; empty between commands
	clock    *clock
}

// key exists while it has messages.
type key struct {
	first, next uint64            // its messages have turns from first to next-1, and those two are in use
	gaps        map[uint64]uint64 // the turns between that are not: each end of a range gives the other
	line        *line
	queued      uint64
	// heldSince is one more than the time at which the message with the first turn first went out, or zero.
	heldSince instant
	// The sample is its latest message, from which its name can be read, or zero if that has left.
	// It is not part of the replicated state.
	sample     queue.MessageID
	sampleSize uint32
	holders    uint32
}

func newKeys(c *clock) *keys { return &keys{byDigest: map[digest]*key{}, clock: c} }

func (ks *keys) count() int {
	if ks == nil {
		return 0
	}
	return len(ks.byDigest)
}

func (ks *keys) waiting() uint64 {
	if ks == nil {
		return 0
	}
	return ks.queued - ks.free
}

// waits is for a message of the backlog.
func (ks *keys) waits(msg *message) bool {
	if msg.turn == 0 {
		return false
	}
	k := ks.byDigest[msg.key]
	return msg.turn != k.first || k.holders > 0
}

// join gives a message outside the backlog a turn, unless it has one or needs none. It returns the
// message's key, or nil.
func (ks *keys) join(msg *message) *key {
	if ks == nil || msg.key == 0 {
		return nil
	}
	k := ks.byDigest[msg.key]
	if msg.turn == 0 {
		if k == nil {
			k = ks.add(msg.key, 1)
		}
		msg.turn, k.next, k.sample, k.sampleSize = k.next, k.next+1, msg.id, msg.size
		ks.addHolder(k)
	}
	return k
}

func (ks *keys) add(d digest, first uint64) *key {
	k := &key{first: first, next: first}
	ks.byDigest[d] = k
	ks.free++
	return k
}

// passes reports whether a message outside the backlog would be ready in it.
func (ks *keys) passes(msg *message) bool {
	k := ks.join(msg)
	return k == nil || msg.turn == k.first && k.holders == 1
}

// hold notes that a message has gone out, or has been parked.
func (ks *keys) hold(msg *message) {
	if k := ks.join(msg); k != nil && k.heldSince == 0 {
		k.heldSince = ks.clock.now + 1
	}
}

// enter and exit follow a message into the backlog and out of it.
func (ks *keys) enter(k *key) {
	k.queued++
	ks.queued++
	ks.dropHolder(k)
}

func (ks *keys) exit(msg *message) {
	k := ks.byDigest[msg.key]
	k.queued--
	ks.queued--
	ks.addHolder(k)
}

func (ks *keys) addHolder(k *key) {
	if k.holders++; k.holders == 1 {
		ks.free--
	}
}

func (ks *keys) dropHolder(k *key) {
	if k.holders--; k.holders > 0 {
		return
	}
	if ks.free++; k.line != nil {
		ks.stirred = append(ks.stirred, k)
	}
}

// release takes the turn, if it has one, from a message outside the backlog.
func (ks *keys) release(msg *message) {
	if msg.turn != 0 {
		ks.leave(msg)
	}
}

func (ks *keys) leave(msg *message) {
	if k := ks.byDigest[msg.key]; k.queued == 0 && k.holders == 1 {
		delete(ks.byDigest, msg.key)
	} else {
		if k.skip(msg.turn); k.sample == msg.id {
			k.sample = 0
		}
		ks.dropHolder(k)
	}
	msg.turn = 0
}

// skip takes a turn out of use, with the gaps on either side of it.
func (k *key) skip(turn uint64) {
	from, to := k.absorb(turn-1, turn), k.absorb(turn+1, turn)
	switch {
	case from == k.first:
		k.first, k.heldSince = to+1, 0
	case to+1 == k.next:
		k.next = from
	default:
		k.addGap(from, to)
	}
}

// absorb removes the gap with this end, and returns its other end or else the turn.
func (k *key) absorb(end, turn uint64) uint64 {
	other, found := k.gaps[end]
	if !found {
		return turn
	}
	delete(k.gaps, end)
	if delete(k.gaps, other); len(k.gaps) == 0 {
		k.gaps = nil
	}
	return other
}

func (k *key) addGap(from, to uint64) {
	if k.gaps == nil {
		k.gaps = map[uint64]uint64{}
	}
	k.gaps[from], k.gaps[to] = to, from
}

// trim makes a new table, since a map never shrinks.
func (ks *keys) trim() {
	if ks != nil {
		ks.byDigest, ks.stirred = maps.Collect(maps.All(ks.byDigest)), nil
	}
}
