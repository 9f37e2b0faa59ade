package seqmap

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAgreesWithABuiltInMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m Map[uint64]
	model, last := map[uint64]uint64{}, uint64(0)
	for step := range 5000 {
		switch key := last - min(last, random.Uint64N(40)); {
		case random.IntN(5) < 2:
			last += 1 + random.Uint64N(2)
			m.Add(last, 7*last)
			model[last] = 7 * last
		case (m.Find(key) != nil) != (model[key] != 0):
			t.Fatalf("step %d: finding %d gives %v", step, key, m.Find(key))
		case model[key] != 0:
			m.Remove(key)
			delete(model, key)
		default:
			m.Shrink()
		}
		var keys []uint64
		for key, value := range m.After(0) {
			if keys = append(keys, key); *value != model[key] {
				t.Fatalf("step %d: %d has %d", step, key, *value)
			}
		}
		if oldest, ok := m.Oldest(); len(keys) != len(model) || m.Len() != len(keys) || !slices.IsSorted(keys) || ok && oldest != keys[0] {
			t.Fatalf("step %d: the keys are %v, and the oldest %d", step, keys, oldest)
		}
	}
}
