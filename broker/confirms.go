package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Outcome is what became of one publish.
type Outcome struct {
	Token uint64
	// Result is Stored if a queue has the message and none failed it, and Unroutable if none took it.
	Result queue.Outcome
	// Returned is the message, if it was unroutable and mandatory.
	Returned *message.Message
}

// Accepted reports whether the publish is to be confirmed.
func (o Outcome) Accepted() bool { return o.Result == queue.Stored || o.Result == queue.Unroutable }

// confirms gathers the queues' answers to publishes, for clients, dead letters and replays alike.
// The zero value is ready.
type confirms struct {
	// answered, if set, is told how many copies are done with and whether there are new outcomes.
	// A publish's last copy counts only once its outcome is taken.
	answered func(copies, bytes int, resolved bool)
	changed  wake.Signal

	mu       sync.Mutex
	last     uint64
	pending  seqmap.Map[pendingConfirm] // until its outcome is taken
	resolved []uint64
}

// pendingConfirm is a publish whose outcome has not been taken.
type pendingConfirm struct {
	token    uint64
	original *keptMessage // of a mandatory publish, in case its queues turn out to be gone
	size     int32        // bytes of one copy
	waiting  int32        // copies
	more     int32        // messages beyond the first, which share its outcome
	result   queue.Outcome
	confirm  bool // the client asked for one
	reported bool // the client hears if it is unroutable
	dropped  bool // it is counted as unroutable already
}

// severity says which answer stands for a publish whose queues differ.
var severity = [...]int{queue.Unroutable: 0, queue.Stored: 1, queue.Congested: 2, queue.Refused: 3, queue.Interrupted: 4, queue.Unknown: 5}

// add returns the number under which the queues must answer.
func (c *confirms) add(p pendingConfirm) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	c.pending.Add(c.last, p)
	return c.last
}

// send publishes a stored message to one queue.
func (c *confirms) send(q *topology.Queue, sender queue.Sender, meta queue.Meta, m *message.Stored, token uint64) {
	publishTo(q, sender, meta, m.AppendHead(nil), m.Body, c, c.add(pendingConfirm{token: token, waiting: 1, result: queue.Unroutable}))
}

// Published implements queue.Publisher.
func (c *confirms) Published(numbers []uint64, outcome queue.Outcome) {
	var copies, bytes int
	c.mu.Lock()
	for _, number := range numbers {
		p := c.pending.Find(number)
		if severity[outcome] > severity[p.result] {
			p.result = outcome
		}
		if p.waiting--; p.waiting == 0 {
			c.resolved = append(c.resolved, number)
		} else {
			copies, bytes = copies+1, bytes+int(p.size)
		}
	}
	c.mu.Unlock()
	if c.changed.Fire(); c.answered != nil {
		c.answered(copies, bytes, copies < len(numbers))
	}
}

// take shows visit the publishes that every queue has answered, in the order of their sending, and forgets them.
func (c *confirms) take(visit func(*pendingConfirm)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.resolved) == 0 {
		return
	}
	slices.Sort(c.resolved)
	for _, number := range c.resolved {
		visit(c.pending.Find(number))
		c.pending.Remove(number)
	}
	c.resolved = c.resolved[:0]
	c.changed.Fire()
}

// oldest returns the token of the first publish that has not been taken, and how many there are.
func (c *confirms) oldest() (token uint64, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if number, ok := c.pending.Oldest(); ok {
		token = c.pending.Find(number).token
	}
	return token, c.pending.Len()
}

// await takes outcomes into results, by token, and reports whether it had all before ctx ended or limit passed.
func (c *confirms) await(ctx context.Context, limit time.Duration, results []queue.Outcome) bool {
	return c.changed.AwaitFor(ctx, limit, func() bool {
		c.take(func(p *pendingConfirm) { results[p.token] = p.result })
		_, left := c.oldest()
		return left == 0
	})
}

func (c *confirms) tidy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending.Shrink(); len(c.resolved) == 0 {
		c.resolved = nil
	}
}

// keptMessage is a copy of a message in a reusable buffer.
type keptMessage struct {
	message.Message
	buffer []byte
}

// maxPooledMessage is the largest buffer kept for another message, in bytes. A tiny message may get
// such a buffer, so this times maxPendingCopies bounds the waste.
const maxPooledMessage = 4 << 10

var keptMessages = sync.Pool{New: func() any { return new(keptMessage) }}

func keep(m *message.Message) *keptMessage {
	k := keptMessages.Get().(*keptMessage)
	if m.Size() > len(k.buffer) {
		k.buffer = make([]byte, m.Size())
	}
	k.Message = m.CopyTo(k.buffer)
	return k
}

func (k *keptMessage) free() {
	if k != nil && len(k.buffer) <= maxPooledMessage {
		keptMessages.Put(k)
	}
}
