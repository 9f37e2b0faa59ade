package sender

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Link is what sessions need from their node.
type Link interface {
	// Epoch is the queue's present one.
	Epoch(q ids.Queue) ids.Version
	// Ended says why a session can no longer speak to its queue: queue.ErrGone,
	// queue.ErrIncarnationEnded, a queue.ErrInterrupted, or nil while it can.
	Ended(id ID) error
	// Send must not block. It reports whether the leader's node is in reach.
	Send(id ID, leader ids.Node, commands Commands) bool
	// Locate looks for the queue's leader in the background, and tells Session.LeaderFound.
	Locate(q ids.Queue)
	Load(ctx context.Context, id ID, deliveries []queue.Delivery) ([][]byte, error)
	Peek(ctx context.Context, id ID, deliveries []queue.Delivery) ([][]byte, error)
	DeadLetters(s *Session, letters []queue.DeadLetter)
}

// Pool holds a node's sessions and sends for all of them.
type Pool struct {
	link     Link
	sessions sync.Map // key to *Session
	wake     chan struct{}

	mu  sync.Mutex
	due []*Session
	// lingering sessions hold acks, and are sent by the timer if no other command comes first.
	lingering []*Session
	timer     *time.Timer
}

type key struct {
	queue       ids.Queue
	incarnation ids.Incarnation
}

// NewPool returns a pool whose sessions send nothing until Run is called.
func NewPool(link Link) *Pool {
	return &Pool{link: link, wake: make(chan struct{}, 1)}
}

// Session returns the sender's one session with the queue. If it cannot have one, every command fails.
func (p *Pool) Session(q ids.Queue, sender ids.Sender) *Session {
	if s := p.Existing(q, sender.Incarnation); s != nil {
		return s
	}
	s := &Session{pool: p, id: ID{q, sender, p.link.Epoch(q)}}
	if s.failure = p.link.Ended(s.id); s.failure != nil {
		return s
	}
	stored, _ := p.sessions.LoadOrStore(key{q, sender.Incarnation}, s)
	s = stored.(*Session)
	p.Review(s) // The end may have come, and been swept for, since the check above.
	return s
}

// Existing returns nil if there is no such session.
func (p *Pool) Existing(q ids.Queue, incarnation ids.Incarnation) *Session {
	if s, ok := p.sessions.Load(key{q, incarnation}); ok {
		return s.(*Session)
	}
	return nil
}

// All yields every session that has not failed.
func (p *Pool) All() iter.Seq[*Session] {
	return func(yield func(*Session) bool) {
		p.sessions.Range(func(_, s any) bool { return yield(s.(*Session)) })
	}
}

// Review fails and forgets the session if its queue, its epoch or its incarnation has ended.
func (p *Pool) Review(s *Session) {
	if cause := p.link.Ended(s.id); cause != nil {
		s.fail(cause)
		p.sessions.CompareAndDelete(key{s.id.Queue, s.id.Sender.Incarnation}, s)
	}
}

// Tick must be called about once a second.
func (p *Pool) Tick(now time.Time) {
	for s := range p.All() {
		s.tick(now)
	}
}

// Run is the pump. It returns when ctx ends.
func (p *Pool) Run(ctx context.Context) {
	var due []*Session
	for {
		select {
		case <-p.wake:
		case <-ctx.Done():
			return
		}
		p.mu.Lock()
		due, p.due = p.due, due[:0]
		p.mu.Unlock()
		for _, s := range due {
			s.pump()
		}
		clear(due)
	}
}

func (p *Pool) schedule(s *Session) {
	p.mu.Lock()
	p.due = append(p.due, s)
	first := len(p.due) == 1
	p.mu.Unlock()
	if first {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}
