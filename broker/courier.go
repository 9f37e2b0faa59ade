package broker

import (
	"errors"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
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
	letters    []*letter
	careful    bool      // the last round met a destination that may refuse
	roundBytes int       // of the copies sent in this round
	stalledAt  time.Time // when the source was last told that its letters are held up
}

type courierKey struct {
	source  ids.Queue
	as      ids.Incarnation
	session queue.Sender // that holds the letters: a queue that is restarted hands them out anew
}

// letter is a dead letter and its progress.
type letter struct {
	queue.DeadLetter
	reached  []ids.Queue // destinations that have it, and must not get it again
	retry    bool        // a destination refused it in this round
	cyclic   bool        // a destination was left out because it would close a cycle
	homeless bool        // it is to be parked
	tries    int
	settled  bool
}

// errand is one letter on its way to one destination.
type errand struct {
	letter     *letter
	to         *topology.Queue
	onlyIfRoom bool
	outcome    chan queue.Outcome
}

const (
	// maxRoundBytes bounds the payloads of one round, unless its first is larger.
	maxRoundBytes = 512 << 10
	// A full destination is asked again after a pause that doubles between these bounds.
	minRetryPause = 20 * time.Millisecond
	maxRetryPause = time.Second
	// stallAfter is how long a destination may be silent before it holds the source up. It outlasts an election.
	stallAfter = 5 * time.Second
)

var errDiskFull = errors.New("the disk is full")

// Published implements queue.Publisher.
func (e *errand) Published(_ []uint64, outcome queue.Outcome) { e.outcome <- outcome }

func (b *Broker) takeDeadLetters(source ids.Queue, as ids.Incarnation, session queue.Sender, letters []queue.DeadLetter) {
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
	silence := time.NewTimer(stallAfter)
	defer silence.Stop()
	for _, e := range errands {
		if err := c.await(source, e, silence.C); err != nil {
			return err
		}
	}
	settle(c.session, sent)
	if at := slices.IndexFunc(sent, func(l *letter) bool { return l.retry }); at >= 0 {
		c.careful = true
		c.stall(source, sent[at])
	}
	return sendErr
}

// stall has the source count its dead letters against its limits, and as its contents, until they have all left.
func (c *courier) stall(source *topology.Queue, l *letter) {
	if source.Format >= format.Second && (l.tries == 1 || time.Since(c.stalledAt) > stallAfter) {
		c.session.Settle(queue.Stall, []queue.MessageID{l.ID})
		c.stalledAt = time.Now()
	}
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
	c.careful, c.roundBytes = false, 0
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
	f, err := c.broker.routeDeadLetter(source, l.DeadLetter, stored)
	if err != nil {
		return nil, err
	}
	// Before the second level nothing can be parked, so such a letter waits among the others.
	l.tries, l.cyclic, l.homeless, l.retry = l.tries+1, f.cyclic, f.homeless, f.homeless && source.Format < format.Second
	if len(f.destinations) == 0 {
		if !f.homeless && !f.cyclic && len(l.reached) == 0 && source.Behaviour.Settings.DeadLetters {
			c.broker.discards.Sight(source.VHost, f.Exchange, f.Key, f.properties.Headers)
		}
		return nil, nil
	}
	// A destination that waited for room in the log could not be drained or purged either.
	if c.roundBytes += len(stored) * len(f.destinations); !c.broker.queues.HasRoom(c.roundBytes) {
		return nil, errDiskFull
	}
	meta, err := metaOf(&f.properties, f.Body)
	if err != nil {
		return nil, err
	}
	meta.Redelivered = l.Redelivered
	head, routable := f.appendHead(nil), f.routable(&f.properties)
	t := treatment{meta: meta}
	t.readKey(&f.properties, f.destinations)
	if c.broker.readExchangeDelay(&t, source.VHost, &routable, f.destinations) != nil {
		t.behindDelay = nil // Nobody is left to refuse, so a malformed delay is none.
	}
	for _, q := range f.destinations {
		if !slices.Contains(l.reached, q.ID) {
			e := &errand{letter: l, to: q, outcome: make(chan queue.Outcome, 1)}
			meta := t.metaFor(q)
			if f.wasRevived || f.history.diedIn(q.Name) {
				meta.Key = queue.Key{} // It is coming back from another try, or for one, and is no duplicate.
			}
			// Congested queues in a ring would wait for each other for ever. Their clients are refused all the same.
			meta.OnlyIfRoom = l.tries > 1 && c.broker.leadsBack(q, source, routable)
			e.onlyIfRoom = meta.OnlyIfRoom
			c.broker.queues.Sender(q.ID, c.as).Publish(meta, head, f.Body, e, 0)
			errands = append(errands, e)
		}
	}
	return errands, nil
}

func (c *courier) await(source *topology.Queue, e *errand, silence <-chan time.Time) error {
	for {
		select {
		case <-c.broker.ctx.Done():
			return c.broker.ctx.Err()
		case <-silence:
			c.stall(source, e.letter)
		case outcome := <-e.outcome:
			return e.conclude(outcome)
		}
	}
}

func (e *errand) conclude(outcome queue.Outcome) error {
	switch {
	case outcome == queue.Unknown:
		return queue.ErrIncarnationEnded
	case outcome == queue.Interrupted, outcome == queue.Congested, outcome == queue.Refused && (e.onlyIfRoom || !keepsRefused(e.to)):
		e.letter.retry = true
	case outcome != queue.Unroutable:
		e.letter.reached = append(e.letter.reached, e.to.ID)
	}
	return nil
}

func settle(source queue.Sender, letters []*letter) {
	var messages [queue.Settlements][]queue.MessageID
	for _, l := range letters {
		how := queue.DiscardUnroutable
		switch {
		case l.retry:
			continue
		case len(l.reached) > 0:
			how = queue.Ack
		case l.homeless:
			how = queue.Park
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

// mayRefuse reports whether a letter for q is likely to have to be sent again.
func mayRefuse(q *topology.Queue) bool {
	s := &q.Behaviour.Settings
	return s.Overflow != queue.DropHead && (s.MaxLength.Set || s.MaxLengthBytes.Set) && !keepsRefused(q)
}

// keepsRefused reports whether q dead-letters what it refuses, so that a retry would duplicate it.
func keepsRefused(q *topology.Queue) bool {
	return q.Behaviour.Settings.Overflow == queue.RejectPublishDLX && q.Behaviour.Settings.DeadLetters
}
