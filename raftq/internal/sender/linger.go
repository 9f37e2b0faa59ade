package sender

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Nobody waits for an ack unless a consumer, a key or a tenant needs its slot back. So while all have
// room to spare, acks wait a moment for a publish to travel with, which halves the commits of a quiet queue.
const (
	ackLinger = 5 * time.Millisecond
	// Credit is ample while the node holds at most fewHeld messages, and no limit is below twice that.
	fewHeld = 32
)

// headroom estimates whether the queue could run out of room at this node's consumers.
type headroom struct {
	held    int // delivered, and not settled by a sealed batch
	settled int // in the open batch
	tight   map[queue.ConsumerID]struct{}
}

func (h *headroom) ample() bool { return h.held <= fewHeld && len(h.tight) == 0 }

func (h *headroom) setLimit(consumer queue.ConsumerID, limit uint32) {
	if limit >= 2*fewHeld {
		delete(h.tight, consumer)
		return
	}
	if h.tight == nil {
		h.tight = map[queue.ConsumerID]struct{}{}
	}
	h.tight[consumer] = struct{}{}
}

func (h *headroom) sealed() {
	h.held, h.settled = max(h.held-h.settled, 0), 0 // Gets are settled too, but were not counted.
}

// linger is called with mu held.
func (s *Sender) linger() {
	if s.lingering || s.urgent {
		return
	}
	s.lingering = true
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lingering = append(p.lingering, s); len(p.lingering) > 1 {
		return
	}
	if p.timer == nil {
		p.timer = time.AfterFunc(ackLinger, p.endLingering)
	} else {
		p.timer.Reset(ackLinger)
	}
}

func (p *Pool) endLingering() {
	p.mu.Lock()
	senders := p.lingering
	p.lingering = nil
	p.mu.Unlock()
	for _, s := range senders {
		s.mu.Lock()
		if s.lingering = false; !s.open.Empty() {
			s.commandAdded()
		}
		s.mu.Unlock()
	}
}
