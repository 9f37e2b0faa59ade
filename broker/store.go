package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Store is one of a vhost's two tables of the latest message for each routing key, as a connection reaches it. It is a
// replicated queue that is made at its first use. Its methods check no rights: the front does, by Check and by Bind.
type Store struct {
	conn *Conn
	name string
}

// Store takes topology.RetainedStore or topology.SessionStore.
func (c *Conn) Store(name string) Store { return Store{c, name} }

// Keep replaces the messages of these keys, and returns once that is committed. An empty body removes its key.
// An outcome is Stored, or Refused if the store is full.
func (s Store) Keep(ctx context.Context, messages ...message.Message) ([]queue.Outcome, error) {
	results := slices.Repeat([]queue.Outcome{queue.Stored}, len(messages))
	q := s.queue()
	if len(messages) == 0 || q == nil && !slices.ContainsFunc(messages, func(m message.Message) bool { return len(m.Body) > 0 }) {
		return results, nil
	}
	for {
		q, err := s.conn.broker.ensureStore(ctx, s.conn.vhost, s.name)
		if err != nil {
			return nil, err
		}
		var pending confirms
		if s.send(q, &pending, messages); !pending.await(ctx, never, results) {
			s.conn.storing.Store(true)
			return nil, queueError(q, ctx.Err())
		}
		switch {
		case slices.Contains(results, queue.Unknown):
			return nil, ErrIncarnationEnded
		case slices.Contains(results, queue.Interrupted):
			return nil, queueError(q, queue.ErrUndecided)
		case !slices.Contains(results, queue.Unroutable):
			return results, nil
		}
		if _, err := s.conn.submit(ctx, topology.DeleteQueue{ID: q.ID}); err != nil { // Somebody has just closed it.
			return nil, err
		}
	}
}

// Drop removes keys, in order with the connection's other changes, and does not wait.
func (s Store) Drop(keys ...string) {
	if q := s.queue(); q != nil {
		messages := make([]message.Message, len(keys))
		for i, key := range keys {
			messages[i].Key = []byte(key)
		}
		s.conn.storing.Store(true)
		s.send(q, new(confirms), messages)
	}
}

// flushStores waits for the changes that nobody has waited for, so that none can undo those of the client's next connection.
func (c *Conn) flushStores() {
	for _, name := range [...]string{topology.RetainedStore, topology.SessionStore} {
		if q := c.Store(name).queue(); q != nil && c.storing.Load() {
			_ = flush(c.broker.ctx, c.sender(q.ID)) // After an error they can no longer take effect.
		}
	}
}

func (s Store) queue() *topology.Queue { return s.conn.broker.table.Queue(s.conn.vhost, s.name) }

func (s Store) send(q *topology.Queue, pending *confirms, messages []message.Message) {
	for i := range messages {
		view, _ := messages[i].View()
		meta, _ := metaOf(&view, messages[i].Body)
		pending.send(q, s.conn.sender(q.ID), meta, &message.Stored{Message: messages[i]}, uint64(i))
	}
}

// Create makes the store now, if it is missing.
func (s Store) Create(ctx context.Context) error {
	_, err := s.conn.broker.ensureStore(ctx, s.conn.vhost, s.name)
	return err
}

func (b *Broker) ensureStore(ctx context.Context, vhost, name string) (*topology.Queue, error) {
	for {
		if q := b.table.Queue(vhost, name); q != nil && q.IsStore() {
			return q, nil
		}
		if err := b.AwaitLease(ctx); err != nil {
			return nil, err
		}
		if _, err := b.cluster.Submit(ctx, topology.DeclareStore(vhost, name)); errs.KindOf(err) != 0 {
			return nil, err
		} else if err != nil {
			return nil, errs.New(errs.Failed, "the cluster did not answer: %v", err)
		}
	}
}

// Match is a search of a store. It gives what was there when it began, or what has replaced that since.
type Match struct {
	store         Store
	pattern       string
	queue         *topology.Queue
	listed        []queue.Delivery
	after, before queue.MessageID
	ended         bool
}

// Match begins a search. In the pattern * stands for one word of a key, and a final # for any number.
func (s Store) Match(pattern string) *Match { return &Match{store: s, pattern: pattern} }

// Done reports whether Next has given all.
func (m *Match) Done() bool { return m.ended && len(m.listed) == 0 }

// Next returns up to maxCount messages, oldest first, and stops once they reach maxBytes. It may return none before it is Done.
func (m *Match) Next(ctx context.Context, maxCount, maxBytes int) ([]message.Message, error) {
	if len(m.listed) == 0 && !m.ended {
		if err := m.list(ctx); err != nil {
			return nil, err
		}
	}
	n := 0
	for size := 0; n < min(len(m.listed), maxCount) && size < maxBytes; n++ {
		size += int(m.listed[n].Size)
	}
	if n == 0 {
		return nil, nil
	}
	loaded, err := loadMessages(ctx, m.store.conn.sender(m.queue.ID).Peek, m.listed[:n])
	gone := errors.Is(err, queue.ErrGone)
	if m.listed = m.listed[n:]; gone {
		m.listed, m.ended, err = nil, true, nil
	}
	var messages []message.Message
	for _, stored := range loaded {
		if stored != nil {
			messages = append(messages, stored.Message)
		} else if !gone { // It has been replaced since it was listed, so the search must reach further.
			m.before, m.ended = 0, false
		}
	}
	return messages, queueError(m.queue, err)
}

func (m *Match) list(ctx context.Context) error {
	c := m.store.conn
	if err := c.awaitLease(ctx); err != nil {
		return err
	}
	if m.queue, m.ended = cmp.Or(m.queue, m.store.queue()), true; m.queue == nil {
		return nil
	}
	page, err := await(ctx, func(done func(queue.Page, error)) { c.sender(m.queue.ID).Match(m.pattern, m.after, done) }, nil)
	if err != nil && !errors.Is(err, queue.ErrGone) {
		return queueError(m.queue, err)
	}
	m.before, m.ended = cmp.Or(m.before, page.End), page.End == 0
	for _, l := range page.Listings {
		if m.before != 0 && l.ID >= m.before {
			m.ended = true
			break
		}
		m.listed, m.after = append(m.listed, l.Delivery), l.ID
	}
	return nil
}

// refuseStore is for what would take a message out of a store, or put one in.
func refuseStore(q *topology.Queue) error {
	if !q.IsStore() {
		return nil
	}
	return errs.New(errs.Forbidden, "%s holds the state of MQTT clients: it can only be browsed, purged and deleted", describe(q))
}

// checkStoreRight guards a store's contents, to which no topic permission could be applied.
func (c *Conn) checkStoreRight(q *topology.Queue) error {
	if !q.IsStore() || c.access.current().monitors {
		return nil
	}
	return errs.New(errs.Forbidden, "%s has messages of every topic, so it takes the tag monitoring, which user '%s' lacks", describe(q), c.User())
}
