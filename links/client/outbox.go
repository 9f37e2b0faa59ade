package client

import (
	"context"
	"io"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

// maxKeptBuffer is the largest buffer that is reused, in bytes.
const maxKeptBuffer = 2 << 20

// outbox gathers frames for the writer, so that nobody else waits for the socket. A transfer's window bounds it.
type outbox struct {
	filled wake.Signal

	mu     sync.Mutex
	frames []byte
}

// gather adds frames that may wait for the next flush.
func (o *outbox) gather(encode func([]byte) []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.frames = encode(o.frames)
}

func (o *outbox) flush() { o.filled.Fire() }

func (o *outbox) send(frames []byte) {
	o.gather(func(dst []byte) []byte { return append(dst, frames...) })
	o.flush()
}

func (o *outbox) sendIfIdle(frames []byte) {
	o.gather(func(dst []byte) []byte {
		if len(dst) > 0 {
			return dst
		}
		return append(dst, frames...)
	})
	o.flush()
}

// write returns nil when ctx ends.
func (o *outbox) write(ctx context.Context, socket io.Writer) error {
	var taken []byte
	take := func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		if len(taken) == 0 {
			taken, o.frames = o.frames, taken
		}
		return len(taken) > 0
	}
	for o.filled.Await(ctx, take) {
		if _, err := socket.Write(taken); err != nil {
			return err
		}
		if taken = taken[:0]; cap(taken) > maxKeptBuffer {
			taken = nil
		}
	}
	return nil
}
