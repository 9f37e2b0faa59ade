package broker

import (
	"errors"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// courier forwards one queue's dead letters, in order, for as long as there are any. The queue
// bounds how many it holds. Each round loads and routes its letters anew, so a courier that waits
// for a full destination holds no bodies and follows changed bindings.
type courier struct {
	broker *Broker
	courierKey
	inbox []queue.DeadLetter // under Broker.mu

	// Only run touches these.
	letters []*letter
	careful bool // the last round met a destination that may refuse
}

type courierKey struct {
	source  ids.Queue
	as      ids.Incarnation
	session queue.Session // that holds the letters: a queue that is restarted hands them out anew
}

// letter is a dead letter and its progress.
type letter struct {
	queue.DeadLetter
	reached []ids.Queue // destinations that have it, and must not get it again
	retry   bool        // a destination refused it in this round
	cyclic  bool        // a destination was left out because it would close a cycle
	settled bool
}

// errand is one letter on its way to one destination.
type errand struct {
	letter  *letter
	to      *topology.Queue
	outcome chan queue.Outcome
}

const (
	// maxRoundBytes bounds the payloads of one round, unless its first is larger.
	maxRoundBytes = 512 << 10
	// A full destination is asked again after a pause that doubles between these bounds.
	minRetryPause = 20 * time.Millisecond
	maxRetryPause = time.Second
)

// Published implements queue.Publisher.
func (e *errand) Published(_ []uint64, outcome queue.Outcome) { e.outcome <- outcome }

func (b *Broker) takeDeadLetters(source ids.Queue, as ids.Incarnation, session queue.Session, letters []queue.DeadLetter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return
	}
	key := courierKey{source, as, session}
	c := b.couriers[key]
	if c == nil {
		c = &courier{broker: b, courierKey: key}
		b.couriers[key] = c
		b.tasks.Go(c.run)
	}
	c.inbox = append(c.inbox, letters...)
}

func (c *courier) run() {
	wait := minRetryPause
	for c.collect() {
		before := len(c.letters)
		err := c.round()
		c.letters = slices.DeleteFunc(c.letters, func(l *letter) bool { return l.settled })
		switch {
		case errors.Is(err, queue.ErrGone), errors.Is(err, queue.ErrIncarnationEnded), errors.Is(err, queue.ErrInterrupted), c.broker.ctx.Err() != nil:
			c.letters = nil // The source has dropped them, or will hand them to another courier.
		case len(c.letters) < before:
			wait = minRetryPause
		default:
			if err != nil && wait == minRetryPause {
				c.broker.logger.Warn("cannot forward dead letters; retrying", "queue", c.source, "error", err)
			}
			pause(c.broker.ctx, wait)
			wait = min(2*wait, maxRetryPause)
		}
	}
}

// collect empties the inbox. If no work is left it retires the courier and reports false.
func (c *courier) collect() bool {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	for _, dead := range c.inbox {
		c.letters = append(c.letters, &letter{DeadLetter: dead})
	}
	c.inbox = c.inbox[:0]
	if len(c.letters) == 0 {
		delete(c.broker.couriers, c.courierKey)
	}
	return len(c.letters) > 0
}

// round sends the oldest letters, waits for the outcomes, and settles those that need no retry.
func (c *courier) round() error {
	if err := c.broker.cluster.AwaitLease(c.broker.ctx); err != nil {
		return err
	}
	source := c.broker.table.QueueByID(c.source)
	if source == nil {
		return queue.ErrGone
	}
	payloads, err := c.session.Load(c.broker.ctx, c.nextDeliveries())
	if err != nil {
		return err
	}
	sent, errands, sendErr := c.sendAll(source, payloads)
	for _, e := range errands {
		if err := c.await(e); err != nil {
			return err
		}
	}
	settle(c.session, sent)
	return sendErr
}

func (c *courier) nextDeliveries() (deliveries []queue.Delivery) {
	size := 0
	for _, l := range c.letters {
		if size += int(l.Size); len(deliveries) > 0 && (size > maxRoundBytes || c.careful) {
			break
		}
		deliveries = append(deliveries, l.Delivery)
	}
	return deliveries
}

// sendAll stops after a letter that may be refused, because later ones could overtake its retry.
func (c *courier) sendAll(source *topology.Queue, payloads [][]byte) (sent []*letter, errands []*errand, err error) {
	c.careful = false
	for i, stored := range payloads {
		l := c.letters[i]
		if stored == nil {
			l.settled = true // Load has reported and settled it.
			continue
		}
		started, err := c.send(source, l, stored)
		if err != nil {
			return sent, errands, err
		}
		sent, errands = append(sent, l), append(errands, started...)
		if c.careful = slices.ContainsFunc(started, func(e *errand) bool { return mayRefuse(e.to) }); c.careful {
			break
		}
	}
	return sent, errands, nil
}

func (c *courier) send(source *topology.Queue, l *letter, stored []byte) (errands []*errand, err error) {
	l.retry, l.cyclic = false, false
	if !source.Behaviour.Settings.DeadLetters {
		return nil, nil
	}
	var p payload
	if err := p.decode(stored); err != nil {
		return nil, err
	}
	revived := p.revived()
	properties, history, err := p.recordDeath(source, l.DeadLetter)
	if err != nil {
		return nil, err
	}
	meta, err := metaOf(&properties, p.Body)
	if err != nil {
		return nil, err
	}
	meta.Redelivered = l.Redelivered
	head, routable := p.appendHead(nil), p.routable(&properties)
	destinations, _ := c.broker.table.Route(source.VHost, &routable, nil)
	t := treatment{meta: meta}
	t.readKey(&properties, destinations)
	if c.broker.readExchangeDelay(&t, source.VHost, &routable, destinations) != nil {
		t.behindDelay = nil // Nobody is left to refuse, so a malformed delay is none.
	}
	for _, q := range destinations {
		if history.closesCycle(q.Name) {
			l.cyclic = true
		} else if !slices.Contains(l.reached, q.ID) {
			e := &errand{letter: l, to: q, outcome: make(chan queue.Outcome, 1)}
			meta := t.metaFor(q)
			if revived || history.diedIn(q.Name) {
				meta.Key = queue.Key{} // It is coming back from another try, or for one, and is no duplicate.
			}
			c.broker.queues.Session(q.ID, c.as).Publish(meta, head, p.Body, e, 0)
			errands = append(errands, e)
		}
	}
	return errands, nil
}

func (c *courier) await(e *errand) error {
	select {
	case <-c.broker.ctx.Done():
		return c.broker.ctx.Err()
	case outcome := <-e.outcome:
		switch {
		case outcome == queue.Unknown:
			return queue.ErrIncarnationEnded
		case outcome == queue.Interrupted, outcome == queue.Refused && !keepsRefused(e.to):
			e.letter.retry = true
		case outcome != queue.Unroutable:
			e.letter.reached = append(e.letter.reached, e.to.ID)
		}
		return nil
	}
}

func settle(source queue.Session, letters []*letter) {
	var messages [queue.DiscardCycle + 1][]queue.MessageID
	for _, l := range letters {
		how := queue.DiscardUnroutable
		switch {
		case l.retry:
			continue
		case len(l.reached) > 0:
			how = queue.Ack
		case l.cyclic:
			how = queue.DiscardCycle
		}
		messages[how], l.settled = append(messages[how], l.ID), true
	}
	for how, list := range messages {
		if len(list) > 0 {
			source.Settle(queue.Settlement(how), list)
		}
	}
}

// mayRefuse reports whether a letter for q may have to be sent again.
func mayRefuse(q *topology.Queue) bool {
	s := &q.Behaviour.Settings
	return s.Overflow != queue.DropHead && (s.MaxLength.Set || s.MaxLengthBytes.Set) && !keepsRefused(q)
}

// keepsRefused reports whether q dead-letters what it refuses, so that a retry would duplicate it.
func keepsRefused(q *topology.Queue) bool {
	return q.Behaviour.Settings.Overflow == queue.RejectPublishDLX && q.Behaviour.Settings.DeadLetters
}
