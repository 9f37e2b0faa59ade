package wal

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Entry is a Raft log entry.
type Entry struct {
	Index, Term uint64
	Kind        uint8
	Data        []byte
}

// Span names bytes of an entry's Data.
type Span struct {
	Index          uint64
	Offset, Length uint32
}

// Vote is what Raft must remember about elections.
type Vote struct {
	Term, VotedTerm uint64
	VotedFor        string
}

// Group is one queue's share of the log.
type Group struct {
	log     *Log
	id      ids.Queue
	claimed atomic.Bool // Log.Group has handed it out

	exists              atomic.Bool   // it has written something since it was last dropped
	oldestUnsnapshotted atomic.Uint32 // segment of the first entry above the snapshot, or 0

	mu sync.Mutex
	state
	holds   holds
	dropped bool
	ending  *ending // set by Open if the group is damaged, until its entries are replaced
	// Records of this id may lie in the segments from born on. If it was dropped, they end in died, and the
	// drop must be remembered for as long as Open would replay any of them.
	born, died uint32
}

// Append adds consecutive entries, the first of which follows Last. It keeps their Data, which must not
// change afterwards. It blocks only while far too much is unwritten, or the disk is full.
func (g *Group) Append(entries []Entry) (Ticket, error) { return g.AppendUnless(nil, entries) }

// AppendUnless is Append, but returns ErrNoRoom if it is waiting for room when giveUp is closed.
func (g *Group) AppendUnless(giveUp <-chan struct{}, entries []Entry) (Ticket, error) {
	var bytes int64
	for i := range entries {
		if err := checkSize(entries[i].Data); err != nil {
			return 0, err
		}
		bytes += int64(len(entries[i].Data))
	}
	placed, err := g.log.admit(bytes, giveUp)
	if err != nil || len(entries) == 0 {
		return 0, err
	}
	defer placed()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dropped {
		return 0, ErrDropped
	}
	last, _ := g.last()
	for i := range entries {
		if want := last + 1 + uint64(i); entries[i].Index != want {
			return 0, fmt.Errorf("group %d: appending entry %d where %d is next", g.id, entries[i].Index, want)
		}
	}
	before := len(g.entries)
	for _, e := range entries {
		g.push(e.Index, entryRef{stored: stored{length: uint32(len(e.Data)), sum: checksum(e.Data)}, term: e.Term, kind: e.Kind})
	}
	ticket, err := g.placeEntries(entries, g.entries[before:])
	if err != nil {
		g.entries = g.entries[:before]
		return 0, err
	}
	g.wrote()
	return ticket, nil
}

func (g *Group) placeEntries(entries []Entry, refs []entryRef) (ticket Ticket, err error) {
	l := g.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return 0, l.refusal
	}
	for i, e := range entries {
		r := record{typ: recordEntry, group: g.id, index: e.Index, term: e.Term, kind: e.Kind, sum: refs[i].sum}
		ticket = l.place(&r, e.Data, &g.holds)
		refs[i].at = r.payload().at
	}
	return ticket, nil
}

// TruncateFrom forgets the entry with this index, which lies above the snapshot, and all later ones.
func (g *Group) TruncateFrom(index uint64) (Ticket, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if index <= g.snapshot.index {
		return 0, fmt.Errorf("group %d: truncating from %d, within the snapshot at %d", g.id, index, g.snapshot.index)
	}
	ticket, err := g.write(&record{typ: recordTruncate, index: index}, nil)
	if err != nil {
		return 0, err
	}
	// The holds stay until the next checkpoint, but the compactor should know that the bytes are dead.
	g.log.mu.Lock()
	for _, e := range g.entriesFrom(index) {
		if e.length > 0 {
			g.holds.extend(g.log.segments[e.at.segment()], -int64(e.length), false)
		}
	}
	g.log.mu.Unlock()
	g.truncate(index)
	g.wrote()
	return ticket, nil
}

// Last returns the index and term of the last entry, else of the snapshot, else zeros.
func (g *Group) Last() (index, term uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.last()
}

// First returns the index of the oldest entry that is held whole, or 0 if there is none.
func (g *Group) First() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.entries) == 0 {
		return 0
	}
	return g.first
}

// Describe tells what is known about an entry without reading it.
func (g *Group) Describe(index uint64) (term uint64, kind uint8, size uint32, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e, ok := g.entry(index)
	return e.term, e.kind, e.length, ok
}

// Vote returns what SetVote last stored.
func (g *Group) Vote() Vote {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.vote
}

// SetVote stores the term and vote.
func (g *Group) SetVote(v Vote) (Ticket, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	ticket, err := g.write(&record{typ: recordVote, term: v.Term, index: v.VotedTerm}, []byte(v.VotedFor))
	if err == nil {
		g.vote = v
	}
	return ticket, err
}

// PutSpans stores bodies fetched from a peer, and keeps data. They take precedence over what is held for
// those bytes, and stay until the next SaveSnapshot, which keeps those that are Live. A nil body is passed over.
func (g *Group) PutSpans(spans []Span, data [][]byte) (Ticket, error) {
	return g.PutSpansUnless(nil, spans, data)
}

// PutSpansUnless is PutSpans, but returns ErrNoRoom if it is waiting for room when giveUp is closed.
func (g *Group) PutSpansUnless(giveUp <-chan struct{}, spans []Span, data [][]byte) (ticket Ticket, err error) {
	if len(spans) != len(data) {
		return 0, fmt.Errorf("group %d: %d spans with %d bodies", g.id, len(spans), len(data))
	}
	for i, s := range spans {
		if data[i] != nil && int(s.Length) != len(data[i]) || s.end() > maxRecordBytes {
			return 0, fmt.Errorf("group %d: %d bytes do not fit span %+v", g.id, len(data[i]), s)
		}
	}
	// Room is promised a segment at a time, so a larger load goes in by parts.
	for len(spans) > 0 {
		count, bytes := 1, int64(len(data[0]))
		for ; count < len(spans) && bytes+int64(len(data[count])) <= g.log.opts.SegmentBytes/2; count++ {
			bytes += int64(len(data[count]))
		}
		last, err := g.putSpans(giveUp, spans[:count], data[:count], bytes)
		if err != nil {
			return 0, err
		}
		ticket, spans, data = max(ticket, last), spans[count:], data[count:]
	}
	return ticket, nil
}

func (g *Group) putSpans(giveUp <-chan struct{}, spans []Span, data [][]byte, bytes int64) (ticket Ticket, err error) {
	placed, err := g.log.admit(bytes, giveUp)
	if err != nil {
		return 0, err
	}
	defer placed()
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, s := range spans {
		if len(data[i]) == 0 {
			continue
		}
		r := record{typ: recordSpan, index: s.Index, term: uint64(s.Offset)}
		if ticket, err = g.write(&r, data[i]); err != nil {
			return 0, err
		}
		g.fetched.overlay(extent{s, r.payload().at})
	}
	return ticket, nil
}

// Drop forgets the group for good. Log.Group then gives a new empty one.
func (g *Group) Drop() (Ticket, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dropped {
		return 0, ErrDropped
	}
	l := g.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return 0, l.refusal
	}
	// An empty successor holds the drop's record, for as long as that is needed.
	next := &Group{log: l, id: g.id, born: g.born}
	r := record{typ: recordDrop, group: g.id}
	ticket := l.place(&r, nil, &next.holds)
	next.died = r.at.segment()
	if next.born == 0 {
		next.born = next.died
	}
	l.groups[g.id] = next
	l.release(g.holds)
	g.state, g.holds, g.dropped = state{}, nil, true
	return ticket, nil
}

// write places one of the group's records. The caller holds g.mu.
func (g *Group) write(r *record, data []byte) (Ticket, error) {
	if g.dropped {
		return 0, ErrDropped
	}
	r.group = g.id
	ticket, err := g.log.write(r, data, &g.holds)
	if err == nil {
		g.wrote()
	}
	return ticket, err
}

// wrote brings what the log knows about the group up to date after a write. The caller holds g.mu.
func (g *Group) wrote() {
	g.exists.Store(true)
	if g.born == 0 {
		g.born = g.holds[0].segment
	}
	next, _ := g.entry(g.snapshot.index + 1)
	g.oldestUnsnapshotted.Store(next.at.segment())
}
