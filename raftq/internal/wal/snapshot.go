package wal

import (
	"bytes"
	"fmt"
)

// Snapshot replaces a group's entries up to Index.
type Snapshot struct {
	Index, Term uint64
	// Meta is small and stays in memory.
	Meta []byte
	// State may be tens of megabytes and lives on disk. SaveSnapshot keeps it, so it must not change.
	State []byte
	// Live ascends and names the bytes of entries up to Index that must stay readable. Bytes that the group
	// does not hold are passed over: Read gives nil for them.
	Live []Span
	// KeepFrom is the lowest entry to keep whole, at most Index+1.
	KeepFrom uint64
	// DiscardEntries drops every entry, later ones too, as when a leader installs the snapshot.
	DiscardEntries bool
}

// SaveSnapshot stores a snapshot atomically. Its Index is at least that of the one before. If it is the same
// and both State and Live are nil, those two stay as they are. It never waits: a snapshot is what frees space.
func (g *Group) SaveSnapshot(s Snapshot) (Ticket, error) {
	if err := s.check(); err != nil {
		return 0, fmt.Errorf("group %d: %w", g.id, err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dropped {
		return 0, ErrDropped
	}
	if s.Index < g.snapshot.index {
		return 0, fmt.Errorf("group %d: snapshot at %d is older than the one at %d", g.id, s.Index, g.snapshot.index)
	}
	next := g.state
	next.snapshot = snapshotRef{index: s.Index, term: s.Term, meta: bytes.Clone(s.Meta)}
	if s.Index == g.snapshot.index && s.State == nil && s.Live == nil {
		next.snapshot.state = g.snapshot.state
	} else {
		next.live, next.fetched = make(extents, 0, len(s.Live)), nil
		for _, span := range s.Live {
			next.live, _ = g.resolve(next.live, span)
		}
	}
	if len(s.State) > 0 {
		r := record{typ: recordBytes, index: s.Index}
		if _, err := g.write(&r, s.State); err != nil {
			return 0, err
		}
		next.snapshot.state = r.payload()
	}
	// Entries that do not lead up to the snapshot belong to another history.
	e, held := g.entry(s.Index)
	if s.DiscardEntries || s.Index > g.snapshot.index && (!held || e.term != s.Term) {
		next.entries = nil
	}
	if s.DiscardEntries {
		g.ending = nil
	}
	next.keepFrom(s.KeepFrom)
	return g.checkpoint(next)
}

func (s *Snapshot) check() error {
	if s.KeepFrom > s.Index+1 {
		return fmt.Errorf("snapshot at %d would drop the entries below %d", s.Index, s.KeepFrom)
	}
	var before Span
	for _, span := range s.Live {
		if span.Index > s.Index || span.Index < before.Index || span.Index == before.Index && uint64(span.Offset) < before.end() {
			return fmt.Errorf("snapshot at %d has live span %+v after %+v", s.Index, span, before)
		}
		before = span
	}
	return nil
}

// SnapshotInfo describes the latest snapshot, with zeros if there is none. The metadata is read-only.
func (g *Group) SnapshotInfo() (index, term uint64, meta []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.snapshot.index, g.snapshot.term, g.snapshot.meta
}

// SnapshotState returns the latest snapshot's State, read-only, or nil if there is none.
func (g *Group) SnapshotState() ([]byte, error) {
	g.mu.Lock()
	where := g.snapshot.state
	pieces := [1]piece{{at: where.at, length: where.length}}
	g.log.locate(pieces[:], true)
	g.mu.Unlock()
	if err := g.log.fetchVerified(pieces[:], where.sum); err != nil {
		return nil, fmt.Errorf("snapshot of group %d: %w", g.id, err)
	}
	return pieces[0].data, nil
}
