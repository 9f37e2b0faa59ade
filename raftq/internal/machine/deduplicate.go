package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

// window remembers the keys of the messages that a deduplicating queue accepted last. A key's
// time in it counts from its acceptance; a duplicate does not renew it.
type window struct {
	accepted []acceptance // oldest first
	keys     map[queue.Key]struct{}
}

type acceptance struct {
	key queue.Key
	at  instant
}

func (w *window) has(key queue.Key) bool {
	_, found := w.keys[key]
	return found
}

func (w *window) add(a acceptance) {
	if w.keys == nil {
		w.keys = map[queue.Key]struct{}{}
	}
	w.keys[a.key] = struct{}{}
	w.accepted = append(w.accepted, a)
}

// remember notes the key of a message that the queue has accepted.
func (m *Machine) remember(key queue.Key) {
	m.window.add(acceptance{key, m.clock.now})
	m.forgetKeys()
}

// forgetKeys brings the window within its size and age. No deadline is set for it: an old key does
// no harm until the next entry, which begins by forgetting it.
func (m *Machine) forgetKeys() {
	w, size, ttl := &m.window, m.settings.DeduplicationSize, m.settings.DeduplicationTTL
	for len(w.accepted) > 0 && size > 0 {
		oldest := w.accepted[0]
		if uint64(len(w.accepted)) <= uint64(size) && (!ttl.Set || oldest.at.after(ttl.Value) >= m.clock.now) {
			return
		}
		delete(w.keys, oldest.key)
		w.accepted = w.accepted[1:]
	}
	*w = window{}
}
