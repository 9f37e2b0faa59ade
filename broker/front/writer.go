package front

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Writer holds what a connection has yet to write. Frames gather in one buffer while the one before is
// being written, so the busier the socket, the fewer the system calls. Nothing is written until Flush or Write.
type Writer struct {
	socket  net.Conn
	tasks   *sync.WaitGroup
	sent    *atomic.Uint64 // bytes
	written *wake.Signal
	failed  func()
	unread  atomic.Int64 // bytes in next that are not deliveries

	mu      sync.Mutex
	next    *Buffer // nil while nothing waits
	writing bool    // some goroutine has the socket
	sealed  bool    // the last frame has been sent
	stopped bool
}

// Buffer is the bytes of the next write.
type Buffer struct {
	Bytes     []byte
	Delivered int       // how many of the bytes are deliveries
	autoAcks  []autoAck // to settle once the bytes are written
}

// autoAck is a run of deliveries that the client will not acknowledge.
type autoAck struct {
	from       *broker.Subscription
	deliveries []broker.DeliveryID
}

const (
	// FullBuffer is the size, in bytes, at which deliveries wait for the socket.
	FullBuffer = 256 << 10
	// maxPooledBuffer is the largest buffer worth keeping, in bytes.
	maxPooledBuffer = 1 << 20
	// maxUnreadReplies is how many bytes of answers and returns a client may leave unread before
	// we stop reading its requests. Deliveries do not count, because a client that is busy
	// writing must not be stalled by them.
	maxUnreadReplies = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Encode lets a function append to the buffer. It reports false if nothing more will be written.
func (w *Writer) Encode(into func(*Buffer)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sealed {
		return false
	}
	into(w.buffer())
	w.unread.Store(int64(len(w.next.Bytes) - w.next.Delivered))
	return true
}

func (w *Writer) buffer() *Buffer {
	if w.next == nil {
		w.next = buffers.Get().(*Buffer)
	}
	return w.next
}

// Send adds encoded frames.
func (w *Writer) Send(frames []byte) {
	w.Encode(func(b *Buffer) { b.Bytes = append(b.Bytes, frames...) })
}

// sendLast sends a close or its answer, after which only those may follow.
func (w *Writer) sendLast(frames []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := w.buffer()
	b.Bytes, w.sealed = append(b.Bytes, frames...), true
	w.start()
}

// Flush has another goroutine write what waits.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.start()
}

func (w *Writer) start() {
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

// Write is Flush for a goroutine that has nothing else to do, which spares a hand-over.
func (w *Writer) Write() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.claim() {
		w.writeNext()
		w.start()
	}
}

func (w *Writer) claim() bool {
	free := w.next != nil && !w.writing && !w.stopped
	w.writing = w.writing || free
	return free
}

// writeNext releases the mutex for as long as it has the socket.
func (w *Writer) writeNext() {
	b := w.next
	w.next = nil
	w.unread.Store(0)
	w.mu.Unlock()
	w.written.Fire()
	if b != nil {
		n, err := w.socket.Write(b.Bytes)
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

// AckOnceWritten has deliveries settled that the client will not acknowledge. They go back to their queue if the write fails.
func (b *Buffer) AckOnceWritten(from *broker.Subscription, deliveries []broker.Delivery) {
	b.autoAcks = append(b.autoAcks, autoAck{from, broker.IDsOf(deliveries)})
}

func (b *Buffer) retire(how queue.Settlement) {
	for _, a := range b.autoAcks {
		a.from.Settle(how, a.deliveries...)
	}
	if cap(b.Bytes) <= maxPooledBuffer {
		*b = Buffer{Bytes: b.Bytes[:0]}
		buffers.Put(b)
	}
}

// stop drops what waits. It reports false if the writer had stopped already.
func (w *Writer) stop(closeSocket bool) bool {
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

func (w *Writer) idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stopped || w.next == nil && !w.writing
}

func (w *Writer) repliesPiledUp() bool { return w.unread.Load() > maxUnreadReplies }

// AwaitRoom waits until deliveries may be added. After one write everybody who waited may, so that a
// busy consumer cannot keep the others out. It reports false if ctx ended first.
func (w *Writer) AwaitRoom(ctx context.Context) bool {
	sent := w.sent.Load()
	return w.written.Await(ctx, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		room := w.next == nil || len(w.next.Bytes) < FullBuffer || w.sent.Load() != sent
		if !room {
			w.start()
		}
		return room
	})
}
