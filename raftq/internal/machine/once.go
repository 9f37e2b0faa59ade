package machine

import (
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// maxOnceKeys bounds the publishes that a queue knows again, whatever its settings. One more makes it forget the oldest.
const maxOnceKeys = 64 << 10

// repeats reports whether the queue has accepted a publish with this key, and then counts it as a duplicate.
func (m *Machine) repeats(once queue.Key) bool {
	repeated := once != queue.Key{} && m.once.get(string(once[:])).Found
	if repeated {
		m.totals.published++
		m.totals.discarded[queue.Duplicate]++
	}
	return repeated
}

func (m *Machine) acceptOnce(once queue.Key) {
	if once != (queue.Key{}) {
		m.once.set(string(once[:]), uint64(m.clock.now), maxOnceKeys)
	}
}

// forgetOldOnceKeys needs no deadline, for the reason that forgetKeys gives.
func (m *Machine) forgetOldOnceKeys() {
	for e := m.once.order.Front(); e != nil; e = m.once.order.Front() {
		oldest := e.Value.(*stream.Named)
		if instant(oldest.Value).after(uint64(queue.OnceFor.Milliseconds())) >= m.clock.now {
			return
		}
		m.once.delete(oldest.Name)
	}
}
