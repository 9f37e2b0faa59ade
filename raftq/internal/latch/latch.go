// Package latch has the lock for work that waits for a disk or a peer.
//
// Whoever waits for a sync.Mutex is not idle to testing/synctest, so fake time stands still, and a
// holder that waits for that time never lets go. Waiting for a Latch is idle.
package latch

import "sync"

// Latch is a mutual exclusion lock. The zero value is unlocked.
type Latch struct {
	mu   sync.Mutex
	held bool
	free sync.Cond
}

// Lock waits until the latch is free, and takes it.
func (l *Latch) Lock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.free.L == nil {
		l.free.L = &l.mu
	}
	for l.held {
		l.free.Wait()
	}
	l.held = true
}

// Unlock frees the latch.
func (l *Latch) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
	l.free.Signal()
}
