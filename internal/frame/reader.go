package frame

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// bufferSizes are the sizes, in bytes, that a read buffer steps through. The first is all that an
// idle connection holds; the last takes a frame of MaxSize, or a few hundred messages, in one read.
var bufferSizes = [...]int{2 << 10, 16 << 10, 64 << 10, 256 << 10}

var buffers [len(bufferSizes)]sync.Pool

// shrinkInterval is how long a buffer may stay larger than its traffic needs.
const shrinkInterval = time.Second

// Socket is what a Reader reads. The Reader owns its read deadline.
type Socket interface {
	io.Reader
	SetReadDeadline(time.Time) error
}

// Reader parses frames in place, in a buffer that grows under load and shrinks after it.
type Reader struct {
	// FrameMax bounds a frame's payload. It must not exceed MaxSize.
	FrameMax int

	socket     Socket
	buffer     *[]byte
	step       int // index of the buffer's size in bufferSizes
	start, end int // of the bytes not yet parsed
	peak       int // highest end since the last chance to shrink
}

// NewReader returns a Reader that accepts payloads of up to frameMax bytes.
func NewReader(socket Socket, frameMax int) *Reader {
	return &Reader{FrameMax: frameMax, socket: socket, buffer: takeBuffer(0)}
}

// Next returns the next frame if all of it has been read. Its payload is valid until Fill.
// After an error the frame boundaries are lost, and the buffered bytes are dropped.
func (r *Reader) Next() (f Frame, ok bool, err error) {
	f, size, err := parse((*r.buffer)[r.start:r.end], r.FrameMax)
	if err != nil {
		r.start = r.end
		return Frame{}, false, err
	}
	r.start += size
	return f, size > 0, nil
}

// Greeting reads the protocol header, and reports whether it is that of AMQP 0-9-1.
func (r *Reader) Greeting() (bool, error) {
	for r.end < len(ProtocolHeader) {
		if err := r.Fill(); err != nil {
			return false, err
		}
	}
	r.start = len(ProtocolHeader)
	header := string((*r.buffer)[:r.start])
	return header == ProtocolHeader || header == "AMQP\x01\x01\x00\x09", nil // The second is that of 0-9, which old py-amqp sends.
}

// Fill waits for more bytes. Call it only when Next has no frame.
func (r *Reader) Fill() error {
	step := r.step
	if r.end == len(*r.buffer) {
		step = min(step+1, len(bufferSizes)-1)
	}
	for {
		r.moveTo(step)
		n, err := r.socket.Read((*r.buffer)[r.end:])
		r.end += n
		r.peak = max(r.peak, r.end)
		if n > 0 {
			return nil
		}
		if err == nil {
			continue
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		for step > 0 && max(r.peak, r.end) < bufferSizes[step-1] {
			step--
		}
		r.peak = 0
		r.scheduleShrink(step)
	}
}

// moveTo puts the unparsed bytes at the front of a buffer of the given step.
func (r *Reader) moveTo(step int) {
	old := r.buffer
	if step != r.step {
		r.buffer = takeBuffer(step)
	}
	if r.start > 0 || step != r.step {
		r.start, r.end = 0, copy(*r.buffer, (*old)[r.start:r.end])
	}
	if step != r.step {
		buffers[r.step].Put(old)
		r.step = step
		r.scheduleShrink(step)
	}
}

// scheduleShrink interrupts a later read, so that a connection that falls silent gives its buffer back.
func (r *Reader) scheduleShrink(step int) {
	var deadline time.Time
	if step > 0 {
		deadline = time.Now().Add(shrinkInterval)
	}
	_ = r.socket.SetReadDeadline(deadline) // It fails only on a closed socket, which Read reports.
}

func takeBuffer(step int) *[]byte {
	if buffer, ok := buffers[step].Get().(*[]byte); ok {
		return buffer
	}
	buffer := make([]byte, bufferSizes[step])
	return &buffer
}
