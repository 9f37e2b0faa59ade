package wire

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// frameBytes is the size of a full HTTP/2 frame, in which all bulk arrives.
const frameBytes = 16 << 10

// Buffers is gRPC's own pool, except that it does not zero a frame that is about to be overwritten.
var Buffers mem.BufferPool = &buffers{frames: sync.Pool{New: func() any { return new(make([]byte, frameBytes)) }}}

type buffers struct{ frames sync.Pool }

func (b *buffers) Get(length int) *[]byte {
	if length <= frameBytes/4 || length > frameBytes {
		return mem.DefaultBufferPool().Get(length)
	}
	buffer := b.frames.Get().(*[]byte)
	*buffer = (*buffer)[:length]
	return buffer
}

func (b *buffers) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		b.frames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
