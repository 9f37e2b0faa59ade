package wal

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

var seeds = flag.Uint64("seeds", 24, "how many seeds the random test runs")

// After any stop the log must equal the model at some point no earlier than the last confirmed write. So
// everything confirmed survives, nothing stale returns, and writes become durable in order across groups.
func TestRandomOperationsAndPowerCuts(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			d := &driver{t: t, random: rand.New(rand.NewPCG(seed, 1)), disk: crashfs.New(), history: []model{{}}}
			for range 12 {
				d.live()
			}
		})
	}
}

type driver struct {
	t       *testing.T
	random  *rand.Rand
	disk    *crashfs.FS
	log     *Log
	history []model // from the last confirmed write on
	term    uint64
}

// live runs the log from one Open to its end by a power cut, a kill or Close.
func (d *driver) live() {
	opts := Options{FS: d.disk, Dir: testDir, SegmentBytes: 32 << 10 << d.random.IntN(2), CacheBytes: 1 << d.random.IntN(18)}
	if d.random.IntN(3) == 0 {
		d.disk.StopAt(1 + d.random.IntN(20))
		if l, err := Open(opts); err == nil {
			defer l.Close()
		}
		d.stop()
		opts.FS = d.disk
	}
	d.log = openWith(d.t, opts)
	wantNoDamage(d.t, d.log)
	d.findInHistory()
	if d.random.IntN(4) > 0 {
		d.disk.StopAt(1 + d.random.IntN(400))
	}
	var err error
	for steps := d.random.IntN(250); steps > 0 && err == nil; steps-- {
		err = d.step()
	}
	if err != nil && !errors.Is(err, crashfs.ErrDown) {
		d.t.Fatal(err)
	}
	if d.random.IntN(5) == 0 && d.log.Close() == nil {
		d.history = d.history[len(d.history)-1:]
	}
	d.stop()
	d.log.Close()
}

func (d *driver) stop() {
	if d.random.IntN(4) == 0 {
		d.disk = d.disk.Kill()
	} else {
		d.disk = d.disk.Crash(d.random.Uint64())
	}
}

// findInHistory also holds the log to what it has shown: that must survive the next stop.
func (d *driver) findInHistory() {
	var err error
	for _, m := range slices.Backward(d.history) {
		if err = m.differs(d.log); err == nil {
			d.history = []model{m}
			return
		}
	}
	d.t.Fatalf("the log matches none of %d possible states; against the confirmed one: %v", len(d.history), err)
}

// step makes one random change. The model goes first, since a change that fails may still have happened.
func (d *driver) step() error {
	n := d.random.IntN(modelGroups)
	if n == 0 && d.random.IntN(8) > 0 {
		return nil // This group sleeps, so the compactor has to move it.
	}
	g, m := d.log.Group(ids.Queue(n+1)), d.history[len(d.history)-1][n]
	meta := func() {
		all := d.history[len(d.history)-1]
		all[n] = m
		d.history = append(d.history, all)
	}
	m.exists = true
	var ticket Ticket
	var err error
	switch choice := d.random.IntN(100); {
	case choice < 55:
		ticket, err = g.Append(d.entries(&m, meta))
	case choice < 62:
		last, _ := m.last()
		from := max(m.snapshot.Index+1, last+1-min(last, d.random.Uint64N(4)))
		m.forget(func(e Entry) bool { return e.Index >= from })
		meta()
		ticket, err = g.TruncateFrom(from)
	case choice < 69:
		d.term++
		m.vote = Vote{Term: d.term, VotedTerm: d.term - 1, VotedFor: fmt.Sprint("node-", d.term)}
		meta()
		ticket, err = g.SetVote(m.vote)
	case choice < 78:
		last, _ := m.last()
		s := Span{1 + last - min(last, d.random.Uint64N(6)), d.random.Uint32N(300), 1 + d.random.Uint32N(300)}
		data := body(d.random.Uint64(), int(s.Length))
		m.put(s, data)
		meta()
		ticket, err = g.PutSpans([]Span{s}, [][]byte{data})
	case choice < 97:
		s := d.snapshot(&m)
		m.save(s)
		meta()
		ticket, err = g.SaveSnapshot(s)
	default:
		m = modelGroup{}
		meta()
		ticket, err = g.Drop()
	}
	if err != nil {
		return err
	}
	if d.random.IntN(20) == 0 {
		// A stopped disk fails reads, which is no fault of the log's.
		if err := d.history[len(d.history)-1].differs(d.log); err != nil {
			if _, down := d.disk.List(testDir); down != nil {
				return down
			}
			return err
		}
	}
	if d.random.IntN(3) == 0 {
		if err := d.log.Wait(ticket); err != nil {
			return err
		}
		d.history = d.history[len(d.history)-1:]
	}
	return nil
}

func (d *driver) entries(m *modelGroup, meta func()) (entries []Entry) {
	for range 1 + d.random.IntN(3) {
		size := d.random.IntN(1 << d.random.IntN(13))
		if d.random.IntN(150) == 0 {
			size = 70 << 10 // More than a segment.
		}
		last, _ := m.last()
		e := Entry{Index: last + 1, Term: d.term, Kind: uint8(d.random.Uint32()), Data: body(d.random.Uint64(), size)}
		entries, m.entries = append(entries, e), append(slices.Clip(m.entries), e)
		meta()
	}
	return entries
}

func (d *driver) snapshot(m *modelGroup) Snapshot {
	last, _ := m.last()
	s := Snapshot{
		Index: m.snapshot.Index + d.random.Uint64N(last-m.snapshot.Index+1), Term: m.snapshot.Term,
		Meta: body(d.random.Uint64(), 4), State: body(d.random.Uint64(), d.random.IntN(2000)),
	}
	if e, ok := m.entry(s.Index); ok {
		s.Term = e.Term
	}
	if d.random.IntN(8) == 0 {
		s.Index, s.Term, s.DiscardEntries = s.Index+d.random.Uint64N(5), d.term, true
	}
	s.KeepFrom = s.Index + 1 - min(s.Index, d.random.Uint64N(3))
	for _, index := range m.indexes() {
		size := uint32(len(m.bytesOf(index)))
		if index > s.Index || size == 0 || d.random.IntN(4) == 0 {
			continue
		}
		from := d.random.Uint32N(size/8 + 1)
		cut := from + d.random.Uint32N(size-from)
		s.Live = append(s.Live, Span{index, from, cut - from}, Span{index, cut + d.random.Uint32N(2), min(size-cut, 500)})
	}
	return s
}
