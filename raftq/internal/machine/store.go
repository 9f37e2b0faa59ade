package machine

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/google/btree"

	stored "github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// store holds the latest message of each routing key. Nothing is delivered from it: senders list what matches a pattern.
type store struct {
	tally
	byKey, byDeadline *btree.BTreeG[*value]
}

type value struct {
	// key has separator for each dot, so that keys which begin with the same words are neighbours.
	key string
	message
}

const (
	separator  = "\x00"
	treeDegree = 16
)

func newStore() *store {
	return &store{
		byKey: btree.NewG(treeDegree, func(a, b *value) bool { return a.key < b.key }),
		byDeadline: btree.NewG(treeDegree, func(a, b *value) bool {
			return cmp.Or(cmp.Compare(a.deadline(), b.deadline()), cmp.Compare(a.id, b.id)) < 0
		}),
	}
}

func (st *store) get(key string) *value {
	v, _ := st.byKey.Get(&value{key: key})
	return v
}

func (st *store) put(v *value) {
	st.byKey.ReplaceOrInsert(v)
	if st.add(&v.message); v.lifetime != 0 {
		st.byDeadline.ReplaceOrInsert(v)
	}
}

func (st *store) delete(v *value) {
	st.byKey.Delete(v)
	st.byDeadline.Delete(v)
	st.remove(&v.message)
}

// all yields the values by key. It and the next two may be called for a queue, which has no store.
func (st *store) all() iter.Seq[*value] {
	return func(yield func(*value) bool) {
		if st != nil {
			st.byKey.Ascend(yield)
		}
	}
}

func (st *store) total() tally {
	if st == nil {
		return tally{}
	}
	return st.tally
}

func (st *store) earliest() instant {
	if st == nil || st.byDeadline.Len() == 0 {
		return never
	}
	v, _ := st.byDeadline.Min()
	return v.deadline()
}

// keep replaces a key's message, or with an empty body removes it. What goes counts as acknowledged, since a user asked for that.
func (m *Machine) keep(msg *message, meta *queue.Meta, payload []byte) queue.Outcome {
	if meta.Restored != nil {
		if outcome, next := m.restoration.take(meta.Restored); !next {
			return outcome
		}
	}
	var s stored.Stored
	_ = s.Decode(payload) // One that is malformed has the empty key.
	st, v := m.store, &value{key: strings.ReplaceAll(string(s.Key), ".", separator), message: *msg}
	v.timing, v.persistent = 0, true
	after, old := st.tally, st.get(v.key)
	if old != nil {
		after.remove(&old.message)
	}
	m.totals.published++
	if after.add(msg); msg.bodySize > 0 && m.exceedsLimits(after.messages, after.bytes) {
		m.totals.discarded[queue.Overflowed]++
		return queue.Refused
	}
	if old != nil {
		st.delete(old)
		m.totals.acknowledged++
	}
	if msg.bodySize > 0 {
		st.put(v)
	} else {
		m.totals.acknowledged++
	}
	m.expireValues()
	return queue.Stored
}

func (m *Machine) expireValues() {
	for m.store.earliest() <= m.clock.now {
		v, _ := m.store.byDeadline.Min()
		m.store.delete(v)
		m.totals.discarded[queue.Expired]++
	}
}

// removeValues discards those with these sorted ids, and returns their number.
func (m *Machine) removeValues(named []queue.MessageID) uint64 {
	var removed []*value
	for v := range m.store.all() {
		if _, isNamed := slices.BinarySearch(named, v.id); isNamed {
			removed = append(removed, v)
		}
	}
	for _, v := range removed {
		m.store.delete(v)
	}
	m.totals.discarded[queue.Removed] += uint64(len(removed))
	return uint64(len(removed))
}

// match is browse for the values whose keys match a pattern.
func (m *Machine) match(s *sender, request Request, pattern string, after queue.MessageID) {
	first, more := heap[*value]{less: func(a, b *value) bool { return a.id > b.id }}, false
	m.store.search("", strings.Split(pattern, "."), func(v *value) {
		if v.id <= after {
			return
		}
		if first.push(v); first.len() > queue.MaxMatched {
			first.remove(0)
			more = true
		}
	})
	slices.SortFunc(first.items, func(a, b *value) int { return cmp.Compare(a.id, b.id) })
	for _, v := range first.items {
		m.list(s, &found{v.message, queue.Ready})
	}
	s.reply(request, uint64(flagIf(more, 1))*uint64(queue.MessageAt(m.index+1, 0)))
}

// search visits the keys that are the prefix and then words like these. It seeks past those that cannot match.
func (st *store) search(prefix string, words []string, visit func(*value)) {
	step := func(key string) {
		if len(words) > 1 && words[1] != "#" {
			st.search(key+separator, words[1:], visit)
			return
		}
		if v := st.get(key); v != nil {
			visit(v)
		}
		if len(words) > 1 {
			st.search(key+separator, words[1:], visit)
		}
	}
	switch words[0] {
	case "#":
		st.byKey.AscendGreaterOrEqual(&value{key: prefix}, func(v *value) bool {
			below := strings.HasPrefix(v.key, prefix)
			if below {
				visit(v)
			}
			return below
		})
	case "*":
		for key, ok := st.seek(prefix, prefix); ok; key, ok = st.seek(prefix, key+"\x01") {
			word, _, _ := strings.Cut(key[len(prefix):], separator)
			key = key[:len(prefix)+len(word)]
			step(key)
		}
	default:
		if _, ok := st.seek(prefix, prefix+words[0]); ok {
			step(prefix + words[0])
		}
	}
}

// seek returns the first key from one on, and whether it has the prefix.
func (st *store) seek(prefix, from string) (key string, ok bool) {
	st.byKey.AscendGreaterOrEqual(&value{key: from}, func(v *value) bool {
		key, ok = v.key, strings.HasPrefix(v.key, prefix)
		return false
	})
	return key, ok
}

// append encodes the values as a list.
//
//	| key | message, after the previous one |
func (st *store) append(b []byte) []byte {
	b = appendUnsigned(b, st.messages)
	previous := new(message)
	for v := range st.all() {
		b, previous = v.appendAfter(appendBytes(b, []byte(v.key)), previous), &v.message
	}
	return b
}

func (r *restorer) store() {
	st, previous := newStore(), new(value)
	r.each(func() {
		v := &value{key: string(r.bytes()), message: previous.message}
		v.advance(&r.reader)
		r.require(v.turn == 0 && v.timing == 0 && !v.parked && v.lifetime < math.MaxInt64 && r.accept(&v.message) && (st.messages == 0 || v.key > previous.key))
		r.require(!st.byDeadline.Has(v))
		st.put(v)
		previous = v
	})
	r.m.store = st
}
