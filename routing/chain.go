package routing

import "sync/atomic"

// chain is a list of bindings that readers follow while the writer adds and removes in constant
// time. A binding joins at the front and keeps its next pointer when it leaves, so a reader that
// stands on it still reaches every older binding that remains. A binding joins one chain, once.
type chain struct{ first atomic.Pointer[binding] }

func (c *chain) add(b *binding) {
	if second := c.first.Load(); second != nil {
		b.next.Store(second)
		second.previous = b
	}
	c.first.Store(b)
}

func (c *chain) remove(b *binding) {
	after := b.next.Load()
	if after != nil {
		after.previous = b.previous
	}
	if b.previous == nil {
		c.first.Store(after)
	} else {
		b.previous.next.Store(after)
	}
}

func (c *chain) empty() bool { return c.first.Load() == nil }

func (c *chain) all(yield func(*binding) bool) {
	for b := c.first.Load(); b != nil; b = b.next.Load() {
		if !yield(b) {
			return
		}
	}
}
