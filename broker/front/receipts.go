package front

import (
	"errors"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Receipts publishes for a protocol that answers in the order of its requests, and can hold a client back only by not
// reading. T says which answer is owed. Its methods belong to the goroutine that reads.
type Receipts[T any] struct {
	*broker.Publisher
	conn *Conn
	send func(T, queue.Outcome)

	mu       sync.Mutex
	first    uint64 // the token of waiting[0]
	waiting  []receipt[T]
	outcomes []broker.Outcome
}

type receipt[T any] struct {
	owed    T
	known   bool
	outcome queue.Outcome
}

const (
	// maxWaitingReceipts stops reading. It is as many as MQTT has packet ids.
	maxWaitingReceipts = 64 << 10
	// maxKeptReceipts is the longest list worth keeping while nothing waits.
	maxKeptReceipts = 64
)

// ErrGone means that the connection ended during a wait.
var ErrGone = errors.New("the client has gone")

// NewReceipts takes the channel's publisher. send runs for one answer at a time, and must not block.
func NewReceipts[T any](c *Conn, channel *broker.Channel, send func(T, queue.Outcome)) *Receipts[T] {
	r := &Receipts[T]{conn: c, send: send, first: 1}
	r.Publisher = channel.Publisher(r.collect)
	return r
}

// Publish waits while the node accepts no messages. With owed as nil there is no answer, and after an error neither.
func (r *Receipts[T]) Publish(m *message.Message, options broker.SendOptions, owed *T) error {
	return r.owe(owed, func(token uint64) error {
		for options.Token = token; ; {
			if err := r.Send(m, options); !errors.Is(err, broker.ErrBlocked) {
				return err
			}
			if err := r.AwaitReady(); err != nil {
				r.conn.Core.CountAbandoned(m.Exchange)
				return err
			}
		}
	})
}

// PublishPrepared is Publish for a message of a transaction.
func (r *Receipts[T]) PublishPrepared(prepared *broker.Publication, options broker.SendOptions, owed *T) error {
	return r.owe(owed, func(token uint64) (err error) {
		options.Token = token
		r.conn.Pause(func() { err = r.Commit(r.conn.ctx, prepared, options) })
		return err
	})
}

// Follow owes an answer that waits only for the earlier ones. Its outcome is Stored.
func (r *Receipts[T]) Follow(owed T) error {
	return r.owe(&owed, func(token uint64) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.waiting[token-r.first].known = true
		r.release()
		return nil
	})
}

func (r *Receipts[T]) owe(owed *T, act func(token uint64) error) error {
	if owed == nil {
		return act(0)
	}
	r.mu.Lock()
	token, crowded := r.first+uint64(len(r.waiting)), len(r.waiting) >= maxWaitingReceipts
	r.waiting = append(r.waiting, receipt[T]{owed: *owed})
	r.mu.Unlock()
	var err error
	if crowded {
		err = r.await(func() bool { return r.Owed() <= maxWaitingReceipts })
	}
	if err == nil {
		err = act(token)
	}
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.waiting = r.waiting[:len(r.waiting)-1]
	}
	return err
}

// Owed is how many answers have yet to be sent.
func (r *Receipts[T]) Owed() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting)
}

// AwaitReady returns once the node accepts messages.
func (r *Receipts[T]) AwaitReady() error { return r.await(r.Ready) }

// AwaitAll returns once every answer has been sent.
func (r *Receipts[T]) AwaitAll() error { return r.await(func() bool { return r.Owed() == 0 }) }

func (r *Receipts[T]) await(condition func() bool) (err error) {
	if c := r.conn; !condition() {
		c.Out.Flush()
		c.Pause(func() {
			if !c.Changed.Await(c.ctx, condition) {
				err = ErrGone
			}
		})
	}
	return err
}

// collect is the publisher's wake function. An outcome that is unknown ends the connection, and holds back all after it.
func (r *Receipts[T]) collect() {
	defer r.conn.Changed.Fire()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes = r.Outcomes(r.outcomes[:0])
	for _, o := range r.outcomes {
		if o.Token != 0 {
			w := &r.waiting[o.Token-r.first]
			w.known, w.outcome = o.Result != queue.Unknown, o.Result
		}
	}
	if r.release(); len(r.waiting) == 0 && cap(r.outcomes) > maxKeptReceipts {
		r.waiting, r.outcomes = nil, nil
	}
}

func (r *Receipts[T]) release() {
	n := 0
	for ; n < len(r.waiting) && r.waiting[n].known; n++ {
		r.send(r.waiting[n].owed, r.waiting[n].outcome)
	}
	if clear(r.waiting[:n]); n == len(r.waiting) {
		r.waiting = r.waiting[:0]
	} else {
		r.waiting = r.waiting[n:]
	}
	r.first += uint64(n)
}
