package routing

import (
	"iter"
	"sync"
)

// index gives a sync.Map its types. The zero value is empty.
type index[K comparable, V any] struct{ m sync.Map }

// get returns the zero value for a key that is absent.
func (x *index[K, V]) get(key K) V {
	found, _ := x.m.Load(key)
	value, _ := found.(V)
	return value
}

func (x *index[K, V]) set(key K, value V) { x.m.Store(key, value) }
func (x *index[K, V]) delete(key K)       { x.m.Delete(key) }

// values come in no particular order. The index may be altered meanwhile.
func (x *index[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		x.m.Range(func(_, value any) bool { return yield(value.(V)) })
	}
}

func (x *index[K, V]) keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		x.m.Range(func(key, _ any) bool { return yield(key.(K)) })
	}
}
