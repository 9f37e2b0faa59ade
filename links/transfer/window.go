package transfer

import "github.com/trefoil-mq/trefoil/internal/queue"

const (
	// defaultWindow covers a round trip to a destination at full speed, in messages.
	defaultWindow = 4096
	// maxWindowBytes bounds the messages that a transfer holds, unless one is larger. Its source then waits.
	maxWindowBytes = 8 << 20
)

// window is the messages between their delivery and their acknowledgement, in the source's order.
type window struct {
	size int
	left *queue.Limit // how many more may enter

	held         []entry
	first        uint64 // the token of held[0]
	bytes        int
	unsent       int // no entry before this index is due
	acknowledged int // entries from the start
	inFlight     int
	refused      int
	probing      bool   // one message at a time is sent, until one is confirmed
	owedUntil    uint64 // the token after the last that was held at the latest retry

	tags []uint64
}

type entry struct {
	Delivery
	state state
}

type state uint8

const (
	due state = iota
	sent
	refused
	done
)

// room is none while a refused message waits, since later ones would pass it.
func (w *window) room() (count, bytes int) {
	if w.refused > 0 || w.retrying() || w.bytes >= maxWindowBytes {
		return 0, 0
	}
	if count = w.size - len(w.held); w.left.Set {
		count = int(min(uint64(count), w.left.Value))
	}
	return count, maxWindowBytes - w.bytes
}

func (w *window) empty() bool       { return len(w.held) == 0 }
func (w *window) onlyRefused() bool { return w.refused > 0 && w.inFlight == 0 }
func (w *window) retrying() bool    { return w.first < w.owedUntil }

func (w *window) add(d *Delivery, wanted bool) {
	e := entry{Delivery: *d}
	if !wanted {
		e.state = done
	}
	w.held, w.bytes = append(w.held, e), w.bytes+d.Size()
	if w.left.Set {
		w.left.Value--
	}
}

func (w *window) send(to func(*Delivery, uint64) (bool, error)) error {
	for ; w.unsent < len(w.held) && w.refused == 0 && (!w.probing || w.inFlight == 0); w.unsent++ {
		if e := &w.held[w.unsent]; e.state == due {
			if taken, err := to(&e.Delivery, w.first+uint64(w.unsent)); !taken {
				return err
			}
			e.state = sent
			w.inFlight++
		}
	}
	return nil
}

func (w *window) resolve(outcomes []Outcome) (p Progress) {
	for _, outcome := range outcomes {
		e := &w.held[outcome.Token-w.first]
		if w.inFlight--; !outcome.Confirmed {
			e.state = refused
			w.refused++
			continue
		}
		e.state, w.probing = done, false
		if p.Confirmed++; e.Redelivered {
			p.Repeats++
		}
	}
	return p
}

// acknowledge returns the tags that have become due, which is valid until the next call.
func (w *window) acknowledge(early bool) []uint64 {
	w.tags = w.tags[:0]
	for ; w.acknowledged < len(w.held); w.acknowledged++ {
		e := &w.held[w.acknowledged]
		if e.state != done && (!early || e.state == due) {
			break
		}
		w.tags = append(w.tags, e.Tag)
	}
	return w.tags
}

// advance follows acknowledge. It forgets the oldest messages that are done with, and returns how many.
func (w *window) advance() (n int) {
	for ; n < len(w.held) && w.held[n].state == done; n++ {
		w.bytes -= w.held[n].Size()
	}
	if n > 0 {
		kept := copy(w.held, w.held[n:])
		clear(w.held[kept:])
		w.held, w.first, w.unsent, w.acknowledged = w.held[:kept], w.first+uint64(n), max(w.unsent-n, 0), w.acknowledged-n
	}
	return n
}

// rewind makes all that has no confirm due again. Even a refused message may have reached some of its queues.
func (w *window) rewind() {
	for i := range w.held {
		if e := &w.held[i]; e.state == sent || e.state == refused {
			e.state, e.Redelivered = due, true
		}
	}
	w.unsent, w.inFlight, w.refused, w.owedUntil = 0, 0, 0, w.first+uint64(len(w.held))
	w.probing = !w.empty()
}
