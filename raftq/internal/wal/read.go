package wal

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// maxGapBytes is how many unwanted bytes a read takes in to save a system call. It spans a batch's padding.
	maxGapBytes = 8 * blockBytes
	// maxReadBytes bounds a read that neighbours share, since any of them keeps the whole buffer alive.
	maxReadBytes = 1 << 20
	// maxReadsAtOnce lets the disk work on several places together. Keys, tenants and priorities scatter a delivery's bodies.
	maxReadsAtOnce = 8
)

// piece is a run of bytes on its way from the cache or the disk.
type piece struct {
	at     position
	length uint32
	span   int      // which of the caller's spans it belongs to
	source *segment // kept from being recycled until fetch has read it
	data   []byte
	err    error
}

func (p *piece) end() position { return p.at + position(p.length) }

// ReadEntry returns a whole entry, whose Data is read-only. With ErrDamaged it still returns the bytes, if
// they could be read.
func (g *Group) ReadEntry(index uint64) (Entry, error) {
	g.mu.Lock()
	ref, ok := g.entry(index)
	if !ok {
		g.mu.Unlock()
		return Entry{}, ErrNotFound
	}
	pieces := [1]piece{{at: ref.at, length: ref.length}}
	g.log.locate(pieces[:], true)
	g.mu.Unlock()
	err := g.log.fetchVerified(pieces[:], ref.sum)
	e := Entry{Index: index, Term: ref.term, Kind: ref.kind, Data: pieces[0].data}
	if err == nil {
		return e, nil
	}
	// PutSpans may have repaired the bad bytes.
	if patched := g.read([]Span{{Index: index, Length: ref.length}}, true)[0]; patched != nil && checksum(patched) == ref.sum {
		e.Data = patched
		return e, nil
	}
	return e, fmt.Errorf("entry %d of group %d: %w", index, g.id, err)
}

// Read returns the bytes of each span, read-only and not verified. A span that is not held, or that the disk
// cannot give, is nil. The error is ErrClosed or the log's failure, and comes only with such a span.
func (g *Group) Read(spans []Span) ([][]byte, error) {
	return g.log.explain(g.read(spans, true))
}

// ReadUncached is Read for a scrubber: it takes from the files whatever has reached them.
func (g *Group) ReadUncached(spans []Span) ([][]byte, error) {
	return g.log.explain(g.read(spans, false))
}

// explain keeps a closed log from looking like a damaged one.
func (l *Log) explain(results [][]byte) ([][]byte, error) {
	for _, data := range results {
		if data == nil {
			return results, l.refused()
		}
	}
	return results, nil
}

func (l *Log) refused() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusal
}

func (g *Group) read(spans []Span, useCache bool) [][]byte {
	results := make([][]byte, len(spans))
	pieces := make([]piece, 0, len(spans))
	parts := make([]extent, 0, 4)
	g.mu.Lock()
	for i, span := range spans {
		var whole bool
		if parts, whole = g.resolve(parts[:0], span); !whole {
			continue
		}
		results[i] = []byte{}
		for _, part := range parts {
			pieces = append(pieces, piece{at: part.at, length: part.Length, span: i})
		}
	}
	g.log.locate(pieces, useCache)
	g.mu.Unlock()
	g.log.fetch(pieces)
	for _, p := range pieces {
		switch result := &results[p.span]; {
		case p.data == nil || *result == nil:
			*result = nil
		case p.length == spans[p.span].Length:
			*result = p.data
		case len(*result) == 0:
			*result = append(make([]byte, 0, spans[p.span].Length), p.data...)
		default:
			*result = append(*result, p.data...)
		}
	}
	return results
}

// locate fills pieces from the cache, and pins the segments of the rest; fetch must follow. The caller holds
// the lock of the group that refers to them, so that none can have been freed.
func (l *Log) locate(pieces []piece, useCache bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	synced := position(l.synced.Load())
	for i := range pieces {
		p := &pieces[i]
		if p.length == 0 {
			continue
		}
		if useCache || p.at >= synced {
			if p.data = l.cache.find(p.at, p.length); p.data != nil {
				continue
			}
		}
		if s := l.segments[p.at.segment()]; s != nil && s.file != nil {
			s.readers.Add(1)
			p.source = s
		} else {
			p.err = io.EOF
		}
	}
}

// fetch reads the pieces that locate left to the disk, in whatever order they come. Neighbours share a read.
func (l *Log) fetch(pieces []piece) {
	var wanted []*piece
	for i := range pieces {
		if pieces[i].source != nil {
			wanted = append(wanted, &pieces[i])
		}
	}
	if len(wanted) == 0 {
		return
	}
	slices.SortFunc(wanted, func(a, b *piece) int { return cmp.Compare(a.at, b.at) })
	var reads errgroup.Group
	reads.SetLimit(maxReadsAtOnce - 1)
	for len(wanted) > 0 {
		neighbours := wanted[:countNeighbours(wanted)]
		read := func() error { readTogether(neighbours); return nil }
		if wanted = wanted[len(neighbours):]; len(wanted) == 0 || !reads.TryGo(read) {
			readTogether(neighbours)
		}
	}
	_ = reads.Wait() // Each piece has its own error.
}

func countNeighbours(sorted []*piece) int {
	first := sorted[0]
	for n := 1; n < len(sorted); n++ {
		p, end := sorted[n], sorted[n-1].end()
		if p.source != first.source || p.at < end || p.at > end+maxGapBytes || p.end() > first.at+maxReadBytes {
			return n
		}
	}
	return len(sorted)
}

func readTogether(neighbours []*piece) {
	first := neighbours[0]
	buffer := make([]byte, neighbours[len(neighbours)-1].end()-first.at)
	got, err := first.source.file.ReadAt(buffer, first.at.offset())
	first.source.readers.Add(int32(-len(neighbours)))
	for _, p := range neighbours {
		from := int(p.at - first.at)
		if to := from + int(p.length); to <= got {
			p.data = buffer[from:to:to]
		} else {
			p.err = err
		}
	}
}

// fetchVerified fetches one located piece and, unless it came from the cache, checks it.
func (l *Log) fetchVerified(one []piece, sum uint32) error {
	l.fetch(one)
	p := &one[0]
	if p.source == nil && p.err == nil {
		return nil
	}
	if p.err != nil {
		if refusal := l.refused(); refusal != nil {
			return refusal
		}
	}
	return p.verify(sum)
}

func (p *piece) verify(sum uint32) error {
	switch {
	case p.err != nil:
		return fmt.Errorf("%w: %s: cannot be read: %w", ErrDamaged, p.at, p.err)
	case checksum(p.data) != sum:
		return fmt.Errorf("%w: %s: bad checksum", ErrDamaged, p.at)
	}
	return nil
}

func (p position) String() string {
	return fmt.Sprintf("%s at offset %d", segmentName(p.segment()), p.offset())
}
