// Package input has the buffer in which every protocol parses its socket's bytes in place.
package input

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// MaxBuffered is the most bytes that a Buffer holds: the largest AMQP frame, or a few hundred messages.
const MaxBuffered = 256 << 10

// sizes are those that a buffer steps through, in bytes. The first is all that an idle connection holds.
var sizes = [...]int{512, 2 << 10, 16 << 10, 64 << 10, MaxBuffered}

var pools [len(sizes)]sync.Pool

// shrinkInterval is how long a buffer may stay larger than its traffic needs.
const shrinkInterval = time.Second

// Socket is what a Buffer reads. The Buffer owns its read deadline.
type Socket interface {
	io.Reader
	SetReadDeadline(time.Time) error
}

// Buffer holds the bytes that have been read and not yet parsed. It grows under load and shrinks after it.
type Buffer struct {
	socket     Socket
	bytes      *[]byte
	step       int // index of its size in sizes
	start, end int // of the bytes not yet parsed
	peak       int // highest end since the last chance to shrink
}

// New returns an empty Buffer.
func New(socket Socket) *Buffer { return &Buffer{socket: socket, bytes: take(0)} }

// Bytes returns those that wait. They stay valid until the next read, even if they are skipped.
func (b *Buffer) Bytes() []byte { return (*b.bytes)[b.start:b.end] }

// Skip drops the first n of them.
func (b *Buffer) Skip(n int) { b.start += n }

// Size is the number of bytes that it has room for now.
func (b *Buffer) Size() int { return len(*b.bytes) }

// Take reads until it has n bytes, of at most MaxBuffered, and skips and returns them.
func (b *Buffer) Take(n int) ([]byte, error) {
	for b.end-b.start < n {
		if err := b.Fill(); err != nil {
			return nil, err
		}
	}
	b.start += n
	return (*b.bytes)[b.start-n : b.start], nil
}

// Read implements io.Reader, for what is too large to parse in place.
func (b *Buffer) Read(into []byte) (int, error) {
	if b.start == b.end {
		if err := b.Fill(); err != nil {
			return 0, err
		}
	}
	n := copy(into, b.Bytes())
	b.start += n
	return n, nil
}

// Fill waits for more bytes. Fewer than MaxBuffered must be waiting.
func (b *Buffer) Fill() error {
	step := b.step
	if b.end == len(*b.bytes) {
		step = min(step+1, len(sizes)-1)
	}
	for {
		b.moveTo(step)
		n, err := b.socket.Read((*b.bytes)[b.end:])
		b.end += n
		b.peak = max(b.peak, b.end)
		if n > 0 {
			return nil
		}
		if err == nil {
			continue
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		for step > 0 && max(b.peak, b.end) < sizes[step-1] {
			step--
		}
		b.peak = 0
		b.scheduleShrink(step)
	}
}

// moveTo puts the unparsed bytes at the front of a buffer of the given step.
func (b *Buffer) moveTo(step int) {
	old := b.bytes
	if step != b.step {
		b.bytes = take(step)
	}
	if b.start > 0 || step != b.step {
		b.start, b.end = 0, copy(*b.bytes, (*old)[b.start:b.end])
	}
	if step != b.step {
		pools[b.step].Put(old)
		b.step = step
		b.scheduleShrink(step)
	}
}

// scheduleShrink interrupts a later read, so that a connection that falls silent gives its buffer back.
func (b *Buffer) scheduleShrink(step int) {
	var deadline time.Time
	if step > 0 {
		deadline = time.Now().Add(shrinkInterval)
	}
	_ = b.socket.SetReadDeadline(deadline) // It fails only on a closed socket, which Read reports.
}

func take(step int) *[]byte {
	if bytes, ok := pools[step].Get().(*[]byte); ok {
		return bytes
	}
	bytes := make([]byte, sizes[step])
	return &bytes
}
