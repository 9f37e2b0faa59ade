package machine

import "slices"

// outbox holds the events that a sender has not yet reported seeing. They are kept encoded,
// because every replica makes them and only the leader reads them.
type outbox struct {
	encoded []byte
	start   int    // where event seen+1 begins
	seen    uint64 // events up to this one are forgotten
}

// maxSpareOutbox is the most bytes that an empty outbox keeps for reuse: room for the deliveries of
// several full entries. A larger buffer, left by a burst, is freed.
const maxSpareOutbox = 1 << 20

func (o *outbox) pending() []byte { return o.encoded[o.start:] }

func (o *outbox) last() uint64 { return o.seen + uint64(len(o.pending())/eventSize) }

// add returns the place for one more event, which is good until the next call.
func (o *outbox) add() *encodedEvent {
	end := len(o.encoded)
	o.encoded = slices.Grow(o.encoded, eventSize)[:end+eventSize]
	return (*encodedEvent)(o.encoded[end:])
}

// after returns the events that follow this one, as far as they are kept.
func (o *outbox) after(event uint64) []byte {
	skip := min(max(event, o.seen), o.last()) - o.seen
	return o.pending()[skip*eventSize:]
}

// forget drops the events up to this one.
func (o *outbox) forget(event uint64) {
	kept := o.after(event)
	o.seen = o.last() - uint64(len(kept)/eventSize)
	o.start = len(o.encoded) - len(kept)
	switch {
	case len(kept) == 0 && cap(o.encoded) > maxSpareOutbox:
		o.trim()
	case o.start >= len(kept): // What was forgotten pays for the copy.
		o.encoded, o.start = append(o.encoded[:0], kept...), 0
	}
}

func (o *outbox) trim() { o.encoded, o.start = append([]byte(nil), o.pending()...), 0 }
