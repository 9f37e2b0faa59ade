package sender

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Host is what senders need from their node.
type Host interface {
	// Format is the level at which commands may be written.
	Format() format.Level
	// Epoch is the queue's present one.
	Epoch(q ids.Queue) ids.Version
	// AwaitsAcks reports whether the queue's messages can wait for others to be acknowledged.
	AwaitsAcks(q ids.Queue) bool
	// Ended says why a sender can no longer reach its queue: queue.ErrGone,
	// queue.ErrIncarnationEnded, a queue.ErrInterrupted, or nil while it can.
	Ended(id ID) error
	// Send must not block. It reports whether the leader's node is in reach.
	Send(id ID, leader ids.Node, commands Commands) bool
	// Locate looks for the queue's leader in the background, and tells Sender.LeaderFound.
	Locate(q ids.Queue)
	Load(ctx context.Context, id ID, deliveries []queue.Delivery) ([][]byte, error)
	Peek(ctx context.Context, id ID, deliveries []queue.Delivery) ([][]byte, error)
	DeadLetters(s *Sender, letters []queue.DeadLetter)
}

// Pool holds a node's senders and sends for all of them.
type Pool struct {
	host    Host
	senders sync.Map // key to *Sender
	wake    chan struct{}

	mu  sync.Mutex
	due []*Sender
	// lingering senders hold acks, and are sent by the timer if no other command comes first.
	lingering []*Sender
	timer     *time.Timer
}

type key struct {
	queue       ids.Queue
	incarnation ids.Incarnation
}

// NewPool returns a pool whose senders send nothing until Run is called.
func NewPool(host Host) *Pool {
	return &Pool{host: host, wake: make(chan struct{}, 1)}
}

// Sender returns an incarnation's one sender to the queue. If it cannot have one, every command fails.
func (p *Pool) Sender(q ids.Queue, sender ids.Sender) *Sender {
	if s := p.Existing(q, sender.Incarnation); s != nil {
		return s
	}
	s := &Sender{pool: p, id: ID{q, sender, p.host.Epoch(q)}}
	if s.failure = p.host.Ended(s.id); s.failure != nil {
		return s
	}
	stored, _ := p.senders.LoadOrStore(key{q, sender.Incarnation}, s)
	s = stored.(*Sender)
	p.Review(s) // The end may have come, and been swept for, since the check above.
	return s
}

// Existing returns nil if there is no such sender.
func (p *Pool) Existing(q ids.Queue, incarnation ids.Incarnation) *Sender {
	if s, ok := p.senders.Load(key{q, incarnation}); ok {
		return s.(*Sender)
	}
	return nil
}

// All yields every sender that has not failed.
func (p *Pool) All() iter.Seq[*Sender] {
	return func(yield func(*Sender) bool) {
		p.senders.Range(func(_, s any) bool { return yield(s.(*Sender)) })
	}
}

// Review fails and forgets the sender if its queue, its epoch or its incarnation has ended.
func (p *Pool) Review(s *Sender) {
	if cause := p.host.Ended(s.id); cause != nil {
		s.fail(cause)
		p.senders.CompareAndDelete(key{s.id.Queue, s.id.Sender.Incarnation}, s)
	}
}

// Tick must be called about once a second.
func (p *Pool) Tick(now time.Time) {
	for s := range p.All() {
		s.tick(now)
	}
}

// Run sends for all senders, until ctx ends.
func (p *Pool) Run(ctx context.Context) {
	var due []*Sender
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
			s.sendDue()
		}
		clear(due)
	}
}

func (p *Pool) schedule(s *Sender) {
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
