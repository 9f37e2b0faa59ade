package broker

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// MessageID is how people and programs name a message. It rises with arrival, and fits an int64.
// Zero names none.
type MessageID uint64

// numbering is where a queue's ids start. A place in a log recurs when a queue is declared again or
// goes on after a loss, so each time it starts at a pseudo-random number of 62 bits.
type numbering uint64

func numberingOf(q *topology.Queue) numbering {
	order := binary.BigEndian
	digest := sha256.Sum256(order.AppendUint64(order.AppendUint64(nil, uint64(q.ID)), uint64(q.Epoch)))
	return numbering(order.Uint64(digest[:]) >> 2)
}

func (n numbering) public(id queue.MessageID) MessageID {
	if id == 0 {
		return 0
	}
	return MessageID(n) + MessageID(id)
}

// place takes an id from below the start for 1, which comes before every message.
func (n numbering) place(id MessageID) queue.MessageID {
	if id == 0 {
		return 0
	}
	return queue.MessageID(max(id, MessageID(n)+1) - MessageID(n))
}
