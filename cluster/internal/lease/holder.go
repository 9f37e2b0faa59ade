package lease

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

const (
	// Duration outlasts an election after a frozen leader. It is also how long a dead node holds up declarations.
	Duration = 2 * time.Second
	// RenewEvery leaves room for several lost renewals.
	RenewEvery = 250 * time.Millisecond
)

// Holder is a process's incarnation and its lease.
type Holder struct {
	node        ids.Node
	clock       *clock
	incarnation atomic.Uint64
	until       atomic.Int64 // an Instant, or 0

	// mu orders changes and is held while watchers run, so that they see each one.
	mu       sync.Mutex
	watchers []func()
	told     state // what the watchers last saw
	expiry   *time.Timer
}

type state struct {
	sender ids.Sender
	leased bool
}

// NewHolder returns a holder without an incarnation.
func NewHolder(node ids.Node) *Holder {
	h := &Holder{node: node, clock: newClock(), told: state{sender: ids.Sender{Node: node}}}
	h.expiry = time.AfterFunc(Duration, func() { h.change(func() {}) })
	h.expiry.Stop()
	return h
}

// Sender is the live incarnation, or has Incarnation 0.
func (h *Holder) Sender() ids.Sender {
	return ids.Sender{Node: h.node, Incarnation: ids.Incarnation(h.incarnation.Load())}
}

// Leased says whether the lease is valid now.
func (h *Holder) Leased() bool {
	until := h.until.Load()
	return until != 0 && int64(h.Now()) < until
}

// Now reads the clock that the lease runs on.
func (h *Holder) Now() Instant { return h.clock.now() }

// Watch registers a function that is called after Sender or Leased has changed.
func (h *Holder) Watch(watcher func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watchers = append(h.watchers, watcher)
}

// Begin takes up a new incarnation, which has no lease yet.
func (h *Holder) Begin(incarnation ids.Incarnation) {
	h.change(func() { h.incarnation.Store(uint64(incarnation)) })
}

// End gives up an incarnation and its lease, unless it is already over.
func (h *Holder) End(incarnation ids.Incarnation) {
	h.change(func() {
		if h.Sender().Incarnation == incarnation {
			h.until.Store(0)
			h.incarnation.Store(0)
			h.expiry.Stop()
		}
	})
}

// Extend records a lease that was asked for at a given time. Answers may overtake each other.
func (h *Holder) Extend(incarnation ids.Incarnation, asked Instant) {
	h.change(func() {}) // An expiry whose timer is late must not go untold.
	h.change(func() {
		if until := int64(asked) + int64(Duration); h.Sender().Incarnation == incarnation && until > h.until.Load() {
			h.until.Store(until)
			h.expiry.Reset(time.Duration(until - int64(h.Now())))
		}
	})
}

func (h *Holder) change(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
	if now := (state{h.Sender(), h.Leased()}); now != h.told {
		h.told = now
		for _, watcher := range h.watchers {
			watcher()
		}
	}
}
