package broker

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// forwarder forwards one queue's dead letters, in order, for as long as there are any. The queue
// bounds how many it holds. Each round loads and routes its letters anew, so a forwarder that waits
// for a full destination holds no bodies and follows changed bindings.
type forwarder struct {
	broker *Broker
	forwarderKey

	letters    []*letter
	confirms   confirms
	sending    []pendingPublish // in this round, by token
	careful    bool             // the last round met a destination that may refuse
	roundBytes int              // of the copies sent in this round
	stalledAt  time.Time        // when the source was last told that its letters are held up
}

type forwarderKey struct {
	source ids.Queue
	as     ids.Incarnation
	sender queue.Sender // that holds the letters: a queue that is restarted hands them out anew
}

// letter is a dead letter and its progress.
type letter struct {
	queue.DeadLetter
	reached []ids.Queue // destinations that have it, and must not get it again
	retry   bool        // a destination refused it in this round
	cyclic  bool        // a destination was left out because it would close a cycle
	park    bool        // it is to be parked
	tries   int
	settled bool
}

// pendingPublish is one letter on its way to one destination.
type pendingPublish struct {
	letter     *letter
	to         *topology.Queue
	onlyIfRoom bool
}

// forwarders holds the letters that each running forwarder has yet to collect.
type forwarders struct {
	mu      sync.Mutex
	inboxes map[forwarderKey][]queue.DeadLetter
}

// put reports whether a forwarder must be started.
func (fs *forwarders) put(key forwarderKey, letters []queue.DeadLetter) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.inboxes == nil {
		fs.inboxes = map[forwarderKey][]queue.DeadLetter{}
	}
	inbox, running := fs.inboxes[key]
	fs.inboxes[key] = append(inbox, letters...)
	return !running
}

// collect appends the new letters. If there are none at all, the forwarder must end.
func (fs *forwarders) collect(key forwarderKey, letters []*letter) []*letter {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, dead := range fs.inboxes[key] {
		letters = append(letters, &letter{DeadLetter: dead})
	}
	if fs.inboxes[key] = nil; len(letters) == 0 {
		delete(fs.inboxes, key)
	}
	return letters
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

func (b *Broker) takeDeadLetters(source ids.Queue, as ids.Incarnation, sender queue.Sender, letters []queue.DeadLetter) {
	if key := (forwarderKey{source, as, sender}); b.forwarders.put(key, letters) {
		b.tasks.Go((&forwarder{broker: b, forwarderKey: key}).run)
	}
}

func (f *forwarder) run() {
	for wait := minRetryPause; ; {
		if f.letters = f.broker.forwarders.collect(f.forwarderKey, f.letters); len(f.letters) == 0 {
			return
		}
		before := len(f.letters)
		err := f.round()
		f.letters = slices.DeleteFunc(f.letters, func(l *letter) bool { return l.settled })
		switch {
		case errors.Is(err, queue.ErrGone), errors.Is(err, queue.ErrIncarnationEnded), errors.Is(err, queue.ErrInterrupted), f.broker.ctx.Err() != nil:
			f.letters = nil // The source has dropped them, or will hand them to another forwarder.
		case len(f.letters) < before:
			wait = minRetryPause
		default:
			if err != nil && wait == minRetryPause {
				f.broker.config.Logger.Warn("cannot forward dead letters; retrying", "queue", f.source, "error", err)
			}
			wake.Sleep(f.broker.ctx, wait, nil)
			wait = min(2*wait, maxRetryPause)
		}
	}
}

// round sends the oldest letters, waits for the outcomes, and settles those that need no retry.
func (f *forwarder) round() error {
	if err := f.broker.cluster.AwaitLease(f.broker.ctx); err != nil {
		return err
	}
	source := f.broker.table.QueueByID(f.source)
	if source == nil {
		return queue.ErrGone
	}
	messages, err := loadMessages(f.broker.ctx, f.sender.Load, f.nextDeliveries())
	if err != nil {
		return err
	}
	sent, sendErr := f.sendAll(source, messages)
	if err := f.await(source); err != nil {
		return err
	}
	f.broker.pauses.await(f.broker.ctx, source.VHost)
	settle(f.sender, sent)
	if at := slices.IndexFunc(sent, func(l *letter) bool { return l.retry }); at >= 0 {
		f.careful = true
		f.stall(source, sent[at])
	}
	return sendErr
}

// stall has the source count its dead letters against its limits, and as its contents, until they have all left.
func (f *forwarder) stall(source *topology.Queue, l *letter) {
	if source.Format >= format.Second && (l.tries == 1 || time.Since(f.stalledAt) > stallAfter) {
		f.sender.Settle(queue.Stall, []queue.MessageID{l.ID})
		f.stalledAt = time.Now()
	}
}

func (f *forwarder) nextDeliveries() (deliveries []queue.Delivery) {
	size := 0
	for _, l := range f.letters {
		if size += int(l.Size); len(deliveries) > 0 && (size > maxRoundBytes || f.careful) {
			break
		}
		deliveries = append(deliveries, l.Delivery)
	}
	return deliveries
}

// sendAll stops after a letter that may be refused, because later ones could overtake its retry.
func (f *forwarder) sendAll(source *topology.Queue, messages []*message.Stored) (sent []*letter, err error) {
	f.careful, f.roundBytes, f.sending = false, 0, f.sending[:0]
	for i := 0; i < len(messages) && !f.careful; i++ {
		l := f.letters[i]
		if messages[i] == nil {
			l.settled = true // Load has reported and settled it.
			continue
		}
		if err := f.send(source, l, messages[i]); err != nil {
			return sent, err
		}
		sent = append(sent, l)
	}
	return sent, nil
}

func (f *forwarder) send(source *topology.Queue, l *letter, m *message.Stored) error {
	routed := f.broker.routeDeadLetter(source, l.DeadLetter, m)
	// Before the second level nothing can be parked, so such a letter waits among the others.
	l.tries, l.cyclic, l.park, l.retry = l.tries+1, routed.cyclic, routed.park, routed.park && source.Format < format.Second
	if len(routed.destinations) == 0 {
		if !routed.park && !routed.cyclic && len(l.reached) == 0 && source.Behaviour.Settings.DeadLetters {
			f.broker.discards.RememberKey(source.VHost, routed.Exchange, routed.Key, routed.properties.Headers)
		}
		return nil
	}
	// A destination that waited for room in the log could not be drained or purged either.
	if f.roundBytes += int(l.Size) * len(routed.destinations); !f.broker.config.Queues.HasRoom(f.roundBytes) {
		return errDiskFull
	}
	meta, err := metaOf(&routed.properties, routed.Body)
	if err != nil {
		return err
	}
	meta.Redelivered = l.Redelivered
	routable := routableOf(m, &routed.properties)
	options := publishOptions{meta: meta}
	options.readKey(m.Protocol, &routed.properties, routed.destinations)
	if f.broker.readExchangeDelay(&options, source.VHost, &routable, routed.destinations) != nil {
		options.behindDelay = nil // Nobody is left to refuse, so a malformed delay is none.
	}
	unreached := slices.DeleteFunc(routed.destinations, func(q *topology.Queue) bool { return slices.Contains(l.reached, q.ID) })
	for _, q := range f.relay(l, unreached, m) {
		meta := options.metaFor(q)
		if routed.wasRevived || routed.history.diedIn(q.Name) {
			meta.Key = queue.Key{} // It is coming back from another try, or for one, and is no duplicate.
		}
		// Congested queues in a ring would wait for each other for ever. Their clients are refused all the same.
		meta.OnlyIfRoom = l.tries > 1 && f.broker.leadsBack(q, source, routable)
		f.confirms.send(q, f.broker.config.Queues.Sender(q.ID, f.as), meta, m, uint64(len(f.sending)))
		f.sending, f.careful = append(f.sending, pendingPublish{l, q, meta.OnlyIfRoom}), f.careful || mayRefuse(q)
	}
	return nil
}

// relay returns the destinations that store messages. The others have no outcome to wait for.
func (f *forwarder) relay(l *letter, destinations []*topology.Queue, m *message.Stored) []*topology.Queue {
	reached := len(l.reached)
	for _, q := range destinations {
		if isRelay(q) {
			l.reached = append(l.reached, q.ID)
		}
	}
	if len(l.reached) == reached {
		return destinations
	}
	return f.broker.relay(destinations, m.AppendHead(nil), m.Body)
}

// await takes the outcomes of the round.
func (f *forwarder) await(source *topology.Queue) error {
	ctx, results := f.broker.ctx, make([]queue.Outcome, len(f.sending))
	for !f.confirms.await(ctx, stallAfter, results) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		silent, _ := f.confirms.oldest()
		f.stall(source, f.sending[silent].letter)
	}
	for i, result := range results {
		if err := f.sending[i].conclude(result); err != nil {
			return err
		}
	}
	return nil
}

func (p *pendingPublish) conclude(outcome queue.Outcome) error {
	switch {
	case outcome == queue.Unknown:
		return queue.ErrIncarnationEnded
	case outcome == queue.Interrupted, outcome == queue.Congested, outcome == queue.Refused && (p.onlyIfRoom || !keepsRefused(p.to)):
		p.letter.retry = true
	case outcome != queue.Unroutable:
		p.letter.reached = append(p.letter.reached, p.to.ID)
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
		case l.park:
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
