package raftq

import (
	"context"
	"errors"
	"time"
)

const (
	// A snapshot is stale once it names twice the bytes that its queue still needs, and staleSlackBytes more.
	// A follower with a small disk may have room for what is left, and never for the snapshot.
	staleSlackBytes = 4 << 20
	staleCheckEvery = time.Second
)

var errStaleSnapshot = errors.New("most of the snapshot's messages have left the queue")

func (r *replica) snapshotIsStale() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var needed uint64
	for _, length := range r.machine.Live() {
		needed += uint64(length)
	}
	return r.log().SnapshotBytes() > 2*needed+staleSlackBytes
}

// untilStale returns a context for the transfer of the latest snapshot.
func (r *replica) untilStale(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	r.host.tasks.Go(func() {
		defer cancel()
		// The exact look takes a pass over the queue, so it waits until the queue has lost a quarter.
		for messages, bytes := ^uint64(0), ^uint64(0); ; {
			select {
			case <-time.After(staleCheckEvery):
			case <-ctx.Done():
				return
			}
			r.mu.Lock()
			counts := r.machine.Counts()
			r.mu.Unlock()
			if held := counts.Messages() + counts.DeadLetters; held < messages/4*3 || counts.Bytes() < bytes/4*3 {
				if messages, bytes = held, counts.Bytes(); r.snapshotIsStale() {
					return
				}
			}
		}
	})
	return ctx, cancel
}
