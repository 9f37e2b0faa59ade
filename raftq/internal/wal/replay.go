package wal

import (
	"fmt"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

const (
	// replayWorkers is how many groups are read at once. Their checkpoints are scattered, and a disk serves
	// parallel reads faster.
	replayWorkers = 16
	// verifyBytes bounds how much a worker reads at a time to check entries.
	verifyBytes = 1 << 20
)

// journal is what the segments hold of one group.
type journal struct {
	records    []record // newest first, back to the latest checkpoint or drop
	complete   bool     // records has reached that one
	born, died uint32   // the oldest and newest segment with a record other than a drop
}

// gather sorts a segment's records by group. Segments come newest first.
func (r *recovery) gather(records []record) {
	for _, rec := range slices.Backward(records) {
		j := r.journals[rec.group]
		if j == nil {
			j = &journal{}
			r.journals[rec.group] = j
		}
		if rec.typ != recordDrop {
			j.born, j.died = rec.at.segment(), max(j.died, rec.at.segment())
		}
		if !j.complete {
			j.records = append(j.records, rec)
			j.complete = rec.typ == recordCheckpoint || rec.typ == recordDrop
		}
	}
}

// replayGroups rebuilds every group, and returns those that are damaged.
func (r *recovery) replayGroups() (hurt []*Group) {
	l := r.log
	todo := make(chan ids.Queue, len(r.journals))
	for id := range r.journals {
		todo <- id
	}
	close(todo)
	var workers sync.WaitGroup
	for range min(replayWorkers, len(r.journals)) {
		workers.Go(func() {
			for id := range todo {
				p := replay{recovery: r, g: &Group{log: l, id: id}}
				p.run(r.journals[id])
				l.mu.Lock()
				l.groups[id] = p.g
				l.acquire(p.g.holds)
				if p.hurt {
					hurt = append(hurt, p.g)
				}
				l.mu.Unlock()
			}
		})
	}
	workers.Wait()
	return hurt
}

// replay rebuilds one group.
type replay struct {
	*recovery
	g      *Group
	hurt   bool
	ending ending
	// doubtful is set while lost records may have replaced the entries that we have.
	doubtful bool
}

func (p *replay) run(j *journal) {
	g := p.g
	var before, defined position // of the previous record, and of the last that told where the log ends
	p.ending.known = true
	for _, rec := range slices.Backward(j.records) {
		if i, _ := slices.BinarySearch(p.holes, before); i < len(p.holes) && p.holes[i] < rec.at {
			p.doubtful = true
		}
		before = rec.at
		p.follow(&rec, p.apply(&rec))
		if rec.typ != recordVote && rec.typ != recordSpan {
			defined = rec.at
		}
	}
	p.verifySnapshot()
	p.verifyPresence()
	p.verifyEntries()
	p.keepEnding(defined)

	g.born, g.died, g.holds = j.born, j.died, g.referred()
	for _, rec := range slices.Backward(j.records) {
		h, _ := g.holds.on(rec.at.segment())
		h.journal = true
		h.bytes += headerBytes
		if rec.typ == recordCheckpoint {
			h.bytes += int64(rec.length)
		}
	}
	if j.records[0].typ != recordDrop {
		g.wrote()
	}
}

// apply reports false for a checkpoint that cannot be read.
func (p *replay) apply(rec *record) bool {
	switch rec.typ {
	case recordCheckpoint:
		return p.applyCheckpoint(rec)
	case recordEntry:
		p.applyEntry(rec)
	case recordTruncate:
		p.g.truncate(max(rec.index, p.g.snapshot.index+1))
	case recordVote:
		p.applyVote(rec)
	case recordSpan:
		p.g.fetched.overlay(extent{Span{rec.index, uint32(rec.term), rec.length}, rec.payload().at})
	}
	return true
}

func (p *replay) applyCheckpoint(rec *record) bool {
	payload, err := p.load(rec.payload())
	if err == nil {
		p.g.state, err = decodeState(payload)
	}
	if err != nil {
		p.g.state = state{vote: Vote{Term: rec.term}}
		p.blame(rec.at, "checkpoint: %v", err)
	}
	return err == nil
}

func (p *replay) applyEntry(rec *record) {
	g := p.g
	if rec.index > g.snapshot.index {
		g.truncate(rec.index) // Changes nothing unless a truncation was lost.
	}
	// Entries of one term come from one leader, so a successor of the same term vouches for those before it.
	last, term := g.last()
	if rec.index != last+1 || p.doubtful && term != rec.term && last != g.snapshot.index {
		if p.doubtful = true; !p.hurt {
			p.blame(0, "entry %d in %s is cut off from entry %d", rec.index, rec.at, last)
		}
		return
	}
	p.doubtful = false
	g.push(rec.index, entryRef{stored: rec.payload(), term: rec.term, kind: rec.kind})
}

func (p *replay) applyVote(rec *record) {
	candidate, err := p.load(rec.payload())
	if err != nil {
		candidate = nil
		p.blame(rec.at, "vote: %v", err)
	}
	p.g.vote = Vote{Term: rec.term, VotedTerm: rec.index, VotedFor: string(candidate)}
}

// verifySnapshot gives up a snapshot whose state is missing, and the entries that need it. The bodies stay,
// as does everything if the state is merely corrupt, because they may repair another node's copy.
func (p *replay) verifySnapshot() {
	g := p.g
	if state, err := p.load(g.snapshot.state); err != nil {
		p.blame(g.snapshot.state.at, "state of the snapshot at %d: %v", g.snapshot.index, err)
		if state != nil {
			return
		}
		g.snapshot = snapshotRef{}
		if g.first != 1 {
			g.entries = nil
		}
	}
}

// verifyPresence removes what lies in missing or shortened files, other than entries above the snapshot.
func (p *replay) verifyPresence() {
	g := p.g
	lost := map[uint32]int64{}
	absent := func(at position, length uint32) bool {
		if length == 0 || at.offset()+int64(length) <= p.lengths[at.segment()] {
			return false
		}
		lost[at.segment()] += int64(length)
		return true
	}
	isAbsent := func(x extent) bool { return absent(x.at, x.Length) }
	g.live, g.fetched = slices.DeleteFunc(g.live, isAbsent), slices.DeleteFunc(g.fetched, isAbsent)
	for i, e := range slices.Backward(g.entries) {
		if index := g.first + uint64(i); index <= g.snapshot.index && absent(e.at, e.length) {
			g.keepFrom(index + 1)
			break
		}
	}
	for number, bytes := range lost {
		at := positionOf(number, p.lengths[number])
		p.blame(at, "%s: the file is missing, wiped or ends here, and %d bytes of bodies are lost", at, bytes)
	}
}

// verifyEntries cuts the entries above the snapshot off at the first that is missing. Corrupt ones stay,
// since another node's copy may repair them.
func (p *replay) verifyEntries() {
	g := p.g
	var pieces []piece
	blamed := false
	for index := g.snapshot.index + 1; len(g.entriesFrom(index)) > 0; index += uint64(len(pieces)) {
		refs, bytes := g.entriesFrom(index), int64(0)
		for pieces = pieces[:0]; len(pieces) < len(refs) && bytes < verifyBytes; {
			e := refs[len(pieces)]
			pieces = append(pieces, piece{at: e.at, length: e.length})
			bytes += int64(e.length) + maxGapBytes
		}
		p.log.locate(pieces, false)
		p.log.fetch(pieces)
		for i := range pieces {
			err := pieces[i].verify(refs[i].sum)
			if err == nil || p.patched(index+uint64(i), refs[i]) {
				continue
			}
			if last, _ := g.last(); pieces[i].err != nil {
				p.blame(refs[i].at, "entry %d, and so those up to %d: %v", index+uint64(i), last, err)
				g.truncate(index + uint64(i))
				return
			}
			if !blamed {
				blamed = true
				p.blame(refs[i].at, "entry %d: %v", index+uint64(i), err)
			}
		}
	}
}

// patched reports whether PutSpans has made a bad entry whole.
func (p *replay) patched(index uint64, e entryRef) bool {
	data := p.g.read([]Span{{Index: index, Length: e.length}}, false)[0]
	return data != nil && checksum(data) == e.sum
}

func (p *replay) load(where stored) ([]byte, error) {
	one := [1]piece{{at: where.at, length: where.length}}
	p.log.locate(one[:], false)
	err := p.log.fetchVerified(one[:], where.sum)
	return one[0].data, err
}

// blame reports damage to the group, and marks the segment at fault.
func (p *replay) blame(at position, format string, args ...any) {
	l := p.log
	p.hurt = true
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.segments[at.segment()]; s != nil {
		s.flags |= flagDamaged
	}
	l.report(Damage{Group: p.g.id, Detail: fmt.Sprintf(format, args...)})
}
