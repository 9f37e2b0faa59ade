package wal

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	// slackSegments is how far the sealed segments of a busy log may exceed twice their live bytes. Most
	// bytes die young, and the slack gives them time to do so uncopied.
	slackSegments = 3
	// passSegments bounds the live bytes that a pass copies before it frees their sources.
	passSegments = 2
	// copyBytes is the size at which copied runs are cut into a record.
	copyBytes = 1 << 20
	// passPause spaces the passes, so that many snapshots share one change of the manifest.
	passPause = 10 * time.Millisecond
	// quietAfter is how long the compactor must have had no call before it gives up slack and extra spares.
	quietAfter = 5 * time.Second
)

// compactor keeps disk use in proportion to live data, and the reserve filled.
type compactor struct {
	log *Log
	// swept is the list of segments that Open would replay, as of the last search for needless drops.
	swept []uint32
}

// run is started by Open, and ends when the log closes or fails.
func (c *compactor) run() {
	l := c.log
	timer := time.NewTimer(quietAfter)
	defer timer.Stop()
	for quiet := false; ; {
		if err := c.pass(quiet); errors.Is(err, ErrClosed) {
			return
		} else if err != nil && !vfs.IsFull(err) {
			l.fail(err)
			return
		}
		select {
		case <-time.After(passPause):
		case <-l.closing:
			return
		}
		if l.dir.full.Load() {
			timer.Reset(fullRetry)
		} else if !quiet {
			timer.Reset(quietAfter)
		}
		select {
		case <-l.untidy:
			quiet = false
		case <-timer.C:
			quiet = true
		case <-l.closing:
			return
		}
	}
}

func (c *compactor) pass(quiet bool) error {
	l := c.log
	if err := l.reclaim(false); err != nil {
		return err
	}
	c.forgetDrops()
	least, most := reserveSpares, maxSpares
	if position(l.synced.Load()).segment() <= 1 {
		least = 1 // The first segment has little to compact, and a small node should stay small.
	}
	if quiet {
		most = reserveSpares
	}
	if err := l.dir.keepSpares(least, most); err != nil {
		return err
	}
	victims := c.choose(quiet)
	if len(victims) == 0 {
		return nil
	}
	var last Ticket
	for _, g := range l.allGroups() {
		ticket, err := c.evacuate(g, victims)
		if err != nil {
			return err
		}
		last = max(last, ticket)
	}
	if last != 0 {
		wake(l.untidy)
	}
	return l.Wait(last)
}

// choose picks the segments to empty: damaged ones, and the sparsest for as long as the bound is exceeded.
func (c *compactor) choose(quiet bool) map[uint32]bool {
	l := c.log
	excess, budget := -slackSegments*l.opts.SegmentBytes, passSegments*l.opts.SegmentBytes
	if quiet {
		excess = 0
	}
	if l.dir.full.Load() {
		excess, budget = 0, l.opts.SegmentBytes/2
	}
	type candidate struct {
		number     uint32
		live, gain int64
	}
	var sparse []candidate
	victims := map[uint32]bool{}
	l.mu.Lock()
	// On a full disk a copy that cannot be finished would take the last room and free nothing.
	fits := int64(math.MaxInt64)
	if l.dir.full.Load() {
		fits = l.room(0) * 3 / 4
		budget = min(budget, fits)
	}
	for _, s := range l.segments {
		if !s.is(flagSealed) || s.live > fits || s.holders == 0 || s.unreadable || l.isEvidence(s) {
			continue
		}
		gain := s.size - 2*s.live
		excess += gain
		if s.is(flagDamaged) {
			victims[s.number] = true
		} else if gain > 0 {
			sparse = append(sparse, candidate{s.number, s.live, gain})
		}
	}
	l.mu.Unlock()
	if excess <= 0 && !l.dir.full.Load() {
		return victims
	}
	// Going a segment below the bound makes passes rarer, and each costs a checkpoint for every group it moves.
	excess = max(excess, 0) + l.opts.SegmentBytes
	slices.SortFunc(sparse, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.gain, a.gain), cmp.Compare(a.number, b.number))
	})
	for _, s := range sparse {
		if excess <= 0 || budget < s.live && len(victims) > 0 {
			break
		}
		victims[s.number] = true
		excess -= s.gain
		budget -= s.live
	}
	return victims
}

// move is a run of bytes and where its copy lies; to is 0 if it has none.
type move struct {
	from, to position
	length   uint32
}

// evacuate copies what a group needs out of the victims, and checkpoints it. The group goes on working
// meanwhile: it can only come to need less of a sealed segment, so the copies still cover it afterwards.
func (c *compactor) evacuate(g *Group, victims map[uint32]bool) (Ticket, error) {
	l := c.log
	moves, involved := g.runsIn(victims)
	if !involved {
		return 0, nil
	}
	var copies holds
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.release(copies)
	}()
	for rest := moves; len(rest) > 0; {
		n, bytes := 1, int64(rest[0].length)
		for ; n < len(rest) && bytes+int64(rest[n].length) <= min(copyBytes, l.opts.SegmentBytes/8); n++ {
			bytes += int64(rest[n].length)
		}
		if err := c.copyRuns(g, rest[:n], bytes, &copies); err != nil {
			return 0, err
		}
		rest = rest[n:]
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dropped {
		return 0, nil
	}
	g.eachRun(func(at *position, _ uint32) {
		i := sort.Search(len(moves), func(i int) bool { return moves[i].from > *at }) - 1
		if i >= 0 && moves[i].to != 0 && *at < moves[i].from+position(moves[i].length) {
			*at += moves[i].to - moves[i].from
		}
	})
	return g.rewrite(g.state)
}

// runsIn lists the bytes that the group refers to in these segments, ascending and without overlap.
func (g *Group) runsIn(victims map[uint32]bool) (moves []move, involved bool) {
	g.mu.Lock()
	involved = slices.ContainsFunc(g.holds, func(h hold) bool { return victims[h.segment] })
	if involved {
		g.eachRun(func(at *position, length uint32) {
			if victims[at.segment()] {
				moves = append(moves, move{from: *at, length: length})
			}
		})
	}
	g.mu.Unlock()
	slices.SortFunc(moves, func(a, b move) int { return cmp.Compare(a.from, b.from) })
	merged := moves[:0]
	for _, m := range moves {
		if n := len(merged); n > 0 && m.from < merged[n-1].from+position(merged[n-1].length) {
			last := &merged[n-1]
			last.length = max(last.length, uint32(m.from-last.from)+m.length)
		} else {
			merged = append(merged, m)
		}
	}
	return merged, involved
}

// copyRuns writes runs as one record, unverified: their checksums travel in the group's state or within
// them, and will find a flipped bit at the new place as they would have at the old.
func (c *compactor) copyRuns(g *Group, moves []move, bytes int64, copies *holds) error {
	l := c.log
	if err := l.keepPace(); err != nil {
		return err
	}
	pieces := make([]piece, len(moves))
	for i, m := range moves {
		pieces[i] = piece{at: m.from, length: m.length}
	}
	l.locate(pieces, true) // A segment freed since runsIn reads as missing, and nobody needs its bytes.
	l.fetch(pieces)
	data := make([]byte, 0, bytes)
	for _, p := range pieces {
		if p.err != nil && !errors.Is(p.err, io.EOF) {
			c.giveUpOn(&p)
			return nil
		}
		// Bytes beyond the end of a file become zeros, which fail their checksum.
		data = append(data, p.data...)[:len(data)+int(p.length)]
	}
	r := record{typ: recordBytes, group: g.id}
	if _, err := l.write(&r, data, copies); err != nil {
		return err
	}
	to := r.payload().at
	for i := range moves {
		moves[i].to = to
		to += position(moves[i].length)
	}
	return nil
}

// giveUpOn leaves bytes where they are, since the error may pass and a copy of zeros would not.
func (c *compactor) giveUpOn(p *piece) {
	c.log.opts.Logger.Error("cannot compact a segment of the queue log", "dir", c.log.opts.Dir, "where", p.at.String(), "cause", p.err)
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	p.source.unreadable = true
}

// forgetDrops lets go of the drops whose groups have no other record that Open would replay.
func (c *compactor) forgetDrops() {
	l := c.log
	var replayed []uint32
	l.mu.Lock()
	for _, s := range l.segments {
		if !s.is(flagSettled) {
			replayed = append(replayed, s.number)
		}
	}
	l.mu.Unlock()
	slices.Sort(replayed)
	if slices.Equal(replayed, c.swept) {
		return
	}
	c.swept = replayed
	for _, g := range l.allGroups() {
		if !g.exists.Load() {
			g.forgetDrop(replayed)
		}
	}
}

func (g *Group) forgetDrop(replayed []uint32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.exists.Load() || len(g.holds) == 0 || g.died > replayed[len(replayed)-1] {
		return
	}
	// Older records in the drop's own segment are replayed together with it or not at all.
	i, _ := slices.BinarySearch(replayed, g.born)
	if i < len(replayed) && replayed[i] <= g.died && replayed[i] != g.holds[0].segment {
		return
	}
	l := g.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release(g.holds)
	g.holds = nil
	if !g.claimed.Load() {
		delete(l.groups, g.id)
	}
	wake(l.untidy)
}
