package wal

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// model is the plain account of a log. Changes copy what they touch, so that old versions stay valid.
type model [modelGroups]modelGroup

const modelGroups = 4

type modelGroup struct {
	exists        bool
	vote          Vote
	snapshot      Snapshot
	entries       []Entry
	live, fetched map[uint64]sparse
}

// sparse is an entry's bytes, each plus one, with zero for those that are absent.
type sparse []uint16

func (s sparse) with(offset uint32, data sparse) sparse {
	out := make(sparse, max(len(s), int(offset)+len(data)))
	copy(out, s)
	for i, b := range data {
		if b != 0 {
			out[int(offset)+i] = b
		}
	}
	return out
}

func sparseOf(data []byte) sparse {
	s := make(sparse, len(data))
	for i, b := range data {
		s[i] = uint16(b) + 1
	}
	return s
}

func (m *modelGroup) last() (index, term uint64) {
	if n := len(m.entries); n > 0 {
		return m.entries[n-1].Index, m.entries[n-1].Term
	}
	return m.snapshot.Index, m.snapshot.Term
}

func (m *modelGroup) entry(index uint64) (Entry, bool) {
	i := slices.IndexFunc(m.entries, func(e Entry) bool { return e.Index == index })
	if i < 0 {
		return Entry{}, false
	}
	return m.entries[i], true
}

func (m *modelGroup) bytesOf(index uint64) sparse {
	e, _ := m.entry(index)
	return sparseOf(e.Data).with(0, m.live[index]).with(0, m.fetched[index])
}

func (m *modelGroup) indexes() []uint64 {
	all := slices.AppendSeq(slices.Collect(maps.Keys(m.live)), maps.Keys(m.fetched))
	for _, e := range m.entries {
		all = append(all, e.Index)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (m *modelGroup) forget(gone func(Entry) bool) {
	m.entries = slices.DeleteFunc(slices.Clone(m.entries), gone)
}

func (m *modelGroup) put(s Span, data []byte) {
	fetched := map[uint64]sparse{}
	maps.Copy(fetched, m.fetched)
	fetched[s.Index] = fetched[s.Index].with(s.Offset, sparseOf(data))
	m.fetched = fetched
}

func (m *modelGroup) save(s Snapshot) {
	live := map[uint64]sparse{}
	for _, span := range s.Live {
		all := m.bytesOf(span.Index).with(uint32(span.end()), nil)
		live[span.Index] = live[span.Index].with(span.Offset, all[span.Offset:span.end()])
	}
	m.snapshot, m.live, m.fetched = s, live, nil
	m.forget(func(e Entry) bool { return s.DiscardEntries || e.Index < s.KeepFrom })
}

// differs says how the log departs from the model, if it does. Cheap comparisons come first.
func (m *model) differs(l *Log) error {
	var listed []ids.Queue
	for i := range m {
		if m[i].exists {
			listed = append(listed, ids.Queue(i+1))
		}
	}
	if got := l.Groups(); !slices.Equal(got, listed) {
		return fmt.Errorf("groups are %v, want %v", got, listed)
	}
	for _, compare := range []func(*modelGroup, *Group) error{(*modelGroup).sameIndex, (*modelGroup).sameBytes} {
		for _, id := range listed {
			if err := compare(&m[id-1], l.Group(id)); err != nil {
				return fmt.Errorf("group %d: %w", id, err)
			}
		}
	}
	return nil
}

func (m *modelGroup) sameIndex(g *Group) error {
	var first uint64
	if len(m.entries) > 0 {
		first = m.entries[0].Index
	}
	index, term, meta := g.SnapshotInfo()
	got := fmt.Sprintln(g.Vote(), g.First()) + fmt.Sprintln(g.Last()) + fmt.Sprintln(index, term, string(meta))
	want := fmt.Sprintln(m.vote, first) + fmt.Sprintln(m.last()) + fmt.Sprintln(m.snapshot.Index, m.snapshot.Term, string(m.snapshot.Meta))
	if got != want {
		return fmt.Errorf("vote, entries and snapshot are %q, want %q", got, want)
	}
	return nil
}

func (m *modelGroup) sameBytes(g *Group) error {
	if state, err := g.SnapshotState(); err != nil || !bytes.Equal(state, m.snapshot.State) {
		return errors.Join(errors.New("the snapshot's state differs"), err)
	}
	for _, want := range m.entries {
		got, err := g.ReadEntry(want.Index)
		if err != nil || got.Term != want.Term || got.Kind != want.Kind || !bytes.Equal(got.Data, want.Data) {
			return errors.Join(fmt.Errorf("entry %d differs", want.Index), err)
		}
	}
	var spans []Span
	var want []sparse
	for _, index := range m.indexes() {
		// Each run of present bytes must be readable, and the byte after it must not.
		all := append(m.bytesOf(index), 0)
		for from := 0; from < len(all); from++ {
			if n := slices.Index(all[from:], 0); n > 0 {
				spans = append(spans, Span{index, uint32(from), uint32(n)}, Span{index, uint32(from + n), 1})
				want = append(want, all[from:from+n], nil)
				from += n
			}
		}
	}
	got, err := g.Read(spans)
	for i := range got {
		if !slices.Equal(sparseOf(got[i]), want[i]) {
			return errors.Join(fmt.Errorf("span %+v differs", spans[i]), err)
		}
	}
	return nil
}
