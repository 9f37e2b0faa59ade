package amqpfront

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// writer holds what a connection has yet to write. Frames gather in one buffer while the one before is
// being written, so the busier the socket, the fewer the system calls. Nothing is written until flush or write.
type writer struct {
	socket  net.Conn
	tasks   *sync.WaitGroup
	sent    *atomic.Uint64 // bytes
	written *wake.Signal
	failed  func()
	unread  atomic.Int64 // bytes in next that are not deliveries

	mu      sync.Mutex
	next    *buffer // nil while nothing waits
	writing bool    // some goroutine has the socket
	sealed  bool    // the last frame has been sent
	stopped bool
}

type buffer struct {
	bytes     []byte
	delivered int       // how many of the bytes are deliveries
	autoAcks  []autoAck // to settle once the bytes are written
}

// autoAck is a run of deliveries that the client will not acknowledge.
type autoAck struct {
	from       *broker.Subscription
	deliveries []broker.DeliveryID
}

const (
	// fullBuffer is the size, in bytes, at which deliveries wait for the socket.
	fullBuffer = 256 << 10
	// maxPooledBuffer is the largest buffer worth keeping, in bytes.
	maxPooledBuffer = 1 << 20
	// maxUnreadReplies is how many bytes of answers and returns a client may leave unread before
	// we stop reading its requests. Deliveries do not count, because a client that is busy
	// writing must not be stalled by them.
	maxUnreadReplies = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// encode lets a function append to the buffer. It reports false if nothing more will be written.
func (w *writer) encode(into func(*buffer)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sealed {
		return false
	}
	into(w.buffer())
	w.unread.Store(int64(len(w.next.bytes) - w.next.delivered))
	return true
}

func (w *writer) buffer() *buffer {
	if w.next == nil {
		w.next = buffers.Get().(*buffer)
	}
	return w.next
}

func (w *writer) send(frames []byte) {
	w.encode(func(b *buffer) { b.bytes = append(b.bytes, frames...) })
}

// sendLast sends connection.close or its answer, after which only those may follow.
func (w *writer) sendLast(frames []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := w.buffer()
	b.bytes, w.sealed = append(b.bytes, frames...), true
	w.start()
}

// flush has another goroutine write what waits.
func (w *writer) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.start()
}

func (w *writer) start() {
	if w.claim() {
		w.tasks.Go(func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			for w.writeNext(); w.claim(); {
				w.writeNext()
			}
		})
	}
}

// write is flush for a goroutine that has nothing else to do, which spares a hand-over.
func (w *writer) write() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.claim() {
		w.writeNext()
		w.start()
	}
}

func (w *writer) claim() bool {
	free := w.next != nil && !w.writing && !w.stopped
	w.writing = w.writing || free
	return free
}

// writeNext releases the mutex for as long as it has the socket.
func (w *writer) writeNext() {
	b := w.next
	w.next = nil
	w.unread.Store(0)
	w.mu.Unlock()
	w.written.Fire()
	if b != nil {
		n, err := w.socket.Write(b.bytes)
		if w.sent.Add(uint64(n)); err == nil {
			b.retire(queue.Ack)
		} else {
			w.failed()
			b.retire(queue.Requeue) // The client may have seen any part of it.
		}
	}
	w.mu.Lock()
	w.writing = false
	w.written.Fire()
}

func (b *buffer) retire(how queue.Settlement) {
	for _, a := range b.autoAcks {
		a.from.Settle(how, a.deliveries...)
	}
	if cap(b.bytes) <= maxPooledBuffer {
		*b = buffer{bytes: b.bytes[:0]}
		buffers.Put(b)
	}
}

// stop drops what waits. It reports false if the writer had stopped already.
func (w *writer) stop(closeSocket bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return false
	}
	if w.stopped, w.sealed = true, true; w.next != nil {
		w.next.retire(queue.Release)
		w.next = nil
	}
	if closeSocket { // TLS first sends its last words, which a client that does not read holds up.
		w.tasks.Go(func() { w.socket.Close() })
	}
	w.written.Fire()
	return true
}

func (w *writer) idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stopped || w.next == nil && !w.writing
}

func (w *writer) repliesPiledUp() bool { return w.unread.Load() > maxUnreadReplies }

// awaitRoom waits until deliveries may be added. After one write everybody who waited may, so that a
// busy consumer cannot keep the others out. It reports false if ctx ended first.
func (w *writer) awaitRoom(ctx context.Context) bool {
	sent := w.sent.Load()
	return w.written.Await(ctx, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		room := w.next == nil || len(w.next.bytes) < fullBuffer || w.sent.Load() != sent
		if !room {
			w.start()
		}
		return room
	})
}
