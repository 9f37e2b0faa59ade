package sender

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// maxSettled bounds the messages in one settle command, so that a batch ends close to its limit.
const maxSettled = 4096

// ID names a sender. In each epoch a queue begins anew with every sender.
type ID struct {
	Queue  ids.Queue
	Sender ids.Sender
	Epoch  ids.Version
}

// Sender implements queue.Sender.
type Sender struct {
	pool *Pool
	id   ID

	// answering keeps callbacks in order. It is taken before mu.
	answering sync.Mutex
	listings  []queue.Listing // for the next reply

	mu        sync.Mutex
	failure   error // once set, the pool fails whatever waits
	scheduled bool  // the pool has it on its list

	open          machine.Batch
	openPublishes []publish
	urgent        bool // open holds more than lingering acks
	lingering     bool // the pool has it on its list for that
	headroom      headroom
	sizeHint      int            // of the last batch, to spare the next one its growing
	unapplied     []*sealedBatch // sealed, oldest first
	sent          int            // how many of unapplied the leader has been sent
	sequence      uint64         // of the last sealed batch
	applied       uint64

	eventsSeen     uint64
	eventsReported uint64 // as of the last sealed batch
	reportDue      bool

	contacted  bool     // something has been sent or received
	leader     ids.Node // zero while unknown
	term       uint64
	resume     bool      // the next send starts again from the oldest batch and event
	progressed time.Time // when the wait for the oldest batch began

	lastRequest machine.Request
	requests    map[machine.Request]func(*machine.Event)
	consumers   map[queue.ConsumerID]queue.Receiver
}

// publish is a message that awaits its outcome.
type publish struct {
	to      queue.Publisher
	token   uint64
	outcome queue.Outcome
}

// ID names the sender.
func (s *Sender) ID() ID { return s.id }

// Contacted reports whether the queue may know of the sender.
func (s *Sender) Contacted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.contacted
}

// Sequence numbers the latest batch that has been sealed.
func (s *Sender) Sequence() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sequence
}

// Leader implements queue.Sender.
func (s *Sender) Leader() ids.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leader
}

// Waits reports whether any command awaits a leader's answer.
func (s *Sender) Waits() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure == nil && len(s.unapplied) > 0
}

// Publish implements queue.Sender.
func (s *Sender) Publish(meta queue.Meta, head, body []byte, to queue.Publisher, token uint64) {
	s.mu.Lock()
	s.expect(to, token)
	s.open.Publish(meta, head, body)
	s.commandAdded()
	s.mu.Unlock()
}

// Forget implements queue.Sender.
func (s *Sender) Forget(once queue.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open.Forget(once)
	s.commandAdded()
}

// expect precedes a command that has an outcome.
func (s *Sender) expect(to queue.Publisher, token uint64) {
	if len(s.openPublishes) == 0 {
		s.open.Grow(s.sizeHint)
		s.open.Format = s.pool.host.Format()
	}
	s.openPublishes = append(s.openPublishes, publish{to: to, token: token})
}

// Settle implements queue.Sender.
func (s *Sender) Settle(how queue.Settlement, messages []queue.MessageID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for chunk := range slices.Chunk(messages, maxSettled) {
		s.open.Settle(how, chunk)
		s.headroom.settled += len(chunk)
		if how == queue.Ack && s.headroom.ample() && s.open.Len() < MaxBatchBytes && !s.pool.host.AwaitsAcks(s.id.Queue) {
			s.linger()
		} else {
			s.commandAdded()
		}
	}
}

// SetLimit implements queue.Sender.
func (s *Sender) SetLimit(consumer queue.ConsumerID, limit uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open.SetLimit(consumer, limit)
	s.headroom.setLimit(consumer, limit)
	s.commandAdded()
}

// Consume implements queue.Sender.
func (s *Sender) Consume(options queue.ConsumerOptions, to queue.Receiver, done func(error)) queue.ConsumerID {
	var consumer queue.ConsumerID
	s.request(func(r machine.Request) {
		consumer = queue.ConsumerID(r)
		if s.open.Consume(r, consumer, options); options.Group != "" {
			s.open.Join(consumer, options.Group, options.Partition)
		}
		s.headroom.setLimit(consumer, options.Limit)
	}, func(reply *machine.Event) {
		if reply.Err == nil {
			s.addConsumer(consumer, to)
		} else {
			s.takeConsumer(consumer)
		}
		if done != nil {
			done(reply.Err)
		}
	})
	return consumer
}

// Cancel implements queue.Sender.
func (s *Sender) Cancel(consumer queue.ConsumerID, done func(error)) {
	s.request(func(r machine.Request) { s.open.Cancel(r, consumer) }, func(reply *machine.Event) {
		s.takeConsumer(consumer)
		if done != nil {
			done(reply.Err)
		}
	})
}

// Get implements queue.Sender.
func (s *Sender) Get(done func(queue.Got, error)) {
	s.request(s.open.Get, func(reply *machine.Event) {
		if done != nil {
			done(queue.Got{Delivery: reply.Delivery, Found: reply.Found, Ready: reply.Count}, reply.Err)
		}
	})
}

// Purge implements queue.Sender.
func (s *Sender) Purge(done func(uint64, error)) { s.request(s.open.Purge, counted(done)) }

// Close implements queue.Sender.
func (s *Sender) Close(ifUnused, ifEmpty bool, done func(uint64, error)) {
	s.request(func(r machine.Request) { s.open.Close(r, ifUnused, ifEmpty) }, counted(done))
}

// Inspect implements queue.Sender.
func (s *Sender) Inspect(done func(ready, consumers uint64, err error)) {
	s.request(s.open.Inspect, func(reply *machine.Event) {
		if done != nil {
			done(reply.Count, reply.Consumers, reply.Err)
		}
	})
}

// Flush implements queue.Sender.
func (s *Sender) Flush(done func(error)) {
	s.request(s.open.Flush, func(reply *machine.Event) {
		if done != nil {
			done(reply.Err)
		}
	})
}

// Wake implements queue.Sender.
func (s *Sender) Wake() {
	s.mu.Lock()
	waking := len(s.unapplied) > 0 || !s.open.Empty()
	s.mu.Unlock()
	if !waking {
		s.Flush(nil)
	}
}

// Load implements queue.Sender.
func (s *Sender) Load(ctx context.Context, deliveries []queue.Delivery) ([][]byte, error) {
	payloads, err := s.pool.host.Load(ctx, s.id, deliveries)
	for i, payload := range payloads {
		if payload == nil {
			s.Settle(queue.DiscardDamaged, []queue.MessageID{deliveries[i].ID})
		}
	}
	return payloads, err
}

func counted(done func(uint64, error)) func(*machine.Event) {
	return func(reply *machine.Event) {
		if done != nil {
			done(reply.Count, reply.Err)
		}
	}
}

// request adds a command that the queue answers. It calls write under the lock.
func (s *Sender) request(write func(machine.Request), answered func(*machine.Event)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRequest++
	if s.requests == nil {
		s.requests = map[machine.Request]func(*machine.Event){}
	}
	s.requests[s.lastRequest] = answered
	write(s.lastRequest)
	s.commandAdded()
}

func (s *Sender) addConsumer(consumer queue.ConsumerID, to queue.Receiver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.consumers == nil {
		s.consumers = map[queue.ConsumerID]queue.Receiver{}
	}
	s.consumers[consumer] = to
}

func (s *Sender) takeConsumer(consumer queue.ConsumerID) queue.Receiver {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.consumers[consumer]
	delete(s.consumers, consumer)
	delete(s.headroom.tight, consumer)
	return to
}
