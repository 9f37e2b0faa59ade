package wal

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

func damagedGroups(l *Log) (groups []ids.Queue) {
	for _, d := range l.Damage() {
		groups = append(groups, d.Group)
	}
	return slices.Compact(groups)
}

func wantDamaged(t *testing.T, l *Log, want ...ids.Queue) {
	t.Helper()
	if got := damagedGroups(l); !slices.Equal(got, want) {
		t.Fatalf("damaged groups are %v, want %v: %v", got, want, l.Damage())
	}
}

// recovers checks the life of a report of damage: it stays, whatever is written, until it is cleared, and
// the log then is as the caller last saw it.
func recovers(t *testing.T, disk *crashfs.FS, l *Log) {
	t.Helper()
	found := l.Damage()
	ends := map[ids.Queue]uint64{}
	for _, id := range l.Groups() {
		ends[id] = add(l.Group(id), 10)
	}
	for _, cleared := range []bool{false, true} {
		if cleared {
			for _, id := range l.Groups() { // As their replicas do, when they are refilled.
				check(l.Wait(must(l.Group(id).Drop())))
				ends[id] = add(l.Group(id), 10)
			}
			check(l.ClearDamage())
		}
		disk = disk.Crash(1)
		l.Close()
		l = openOn(t, disk)
		if cleared {
			wantNoDamage(t, l)
		} else if i := slices.IndexFunc(found, func(d Damage) bool { return !slices.Contains(l.Damage(), d) }); i >= 0 {
			t.Fatalf("%v was forgotten", found[i])
		}
		for id, last := range ends {
			wantLast(t, l.Group(id), last)
			wantSpans(t, l.Group(id), Span{last, 0, 10})
		}
	}
	eventually(t, "the damaged segments are gone", func() bool {
		segments := l.allSegments()
		l.mu.Lock()
		defer l.mu.Unlock()
		return !slices.ContainsFunc(segments, func(s *segment) bool { return s.is(flagDamaged) })
	})
	l.Close()
}

func TestATornTailIsCutOffAndStaysCutOff(t *testing.T) {
	outcomes := map[uint64]bool{}
	for seed := range uint64(40) {
		disk := crashfs.New()
		l := openOn(t, disk)
		g := l.Group(1)
		add(g, 100)
		disk.BeforeSync(func() error { disk.StopAt(1); return nil })
		ticket, err := g.Append([]Entry{{Index: 2, Term: 1, Data: bodyOf(g, 2, 6000)}, {Index: 3, Term: 1, Data: bodyOf(g, 3, 100)}})
		if err == nil && l.Wait(ticket) == nil {
			t.Fatal("a write was confirmed without a sync")
		}
		disk = disk.Crash(seed)
		l = openOn(t, disk)
		wantNoDamage(t, l)
		g = l.Group(1)
		last, _ := g.Last()
		outcomes[last] = true
		// Another entry 2 of the same size would make the old entry 3 fit again.
		last = add(g, 6000)
		l = openOn(t, disk.Crash(seed))
		wantNoDamage(t, l)
		wantLast(t, l.Group(1), last)
	}
	if !outcomes[1] || !outcomes[3] || outcomes[2] {
		t.Fatalf("the log ended at %v, want both all and nothing of the batch", outcomes)
	}
}

func TestAnIdleLogMarksItsLastBatchAsSynced(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	g := l.Group(1)
	at := placeOf(g, Span{add(g, 100), 0, 1})
	eventually(t, "a mark follows", func() bool { return l.synced.Load() > uint64(at)+100 })
	disk = disk.Crash(1)
	flipAt(disk, at)
	wantDamaged(t, openOn(t, disk), 1)
}

// sample is a closed log of several segments. Each of two groups has a vote, a snapshot at 6 with live spans,
// and entries up to 12.
type sample struct {
	disk  *crashfs.FS
	log   *Log
	model model
}

var sampleLive = []Span{{1, 0, 8000}, {2, 100, 7000}, {5, 0, 8000}}

func newSample(t *testing.T) *sample {
	s := &sample{disk: crashfs.New()}
	s.log = openWith(t, Options{FS: s.disk, Dir: testDir, SegmentBytes: testSegment})
	for index := uint64(1); index <= 12; index++ {
		for n := range 2 {
			g, m := s.log.Group(ids.Queue(n+1)), &s.model[n]
			m.exists, m.entries = true, append(m.entries, Entry{Index: add(g, 8000), Term: 1, Data: bodyOf(g, index, 8000)})
			switch index {
			case 6:
				snapshot(g, sampleLive...)
				m.save(Snapshot{Index: 6, Term: 1, State: body(6, 50), Live: sampleLive, KeepFrom: 7})
			case 9:
				m.vote = Vote{Term: 3, VotedTerm: 2, VotedFor: "a node"}
				must(g.SetVote(m.vote))
			}
		}
	}
	check(s.log.Close())
	return s
}

func (s *sample) copy() *crashfs.FS { return s.disk.Crash(0) }

// targets returns an offset in every header and payload, and some between batches.
func (s *sample) targets(seg *segment) []int64 {
	data := must(readAll(must(s.copy().Open(pathOf(seg.number), vfs.Existing))))
	offsets := []int64{0, 9, 22, seg.size - 1}
	salt := s.log.dir.salt
	for lead, ok := salt.nextBatch(data, seg.number, blockBytes); ok; lead, ok = salt.nextBatch(data, seg.number, lead.at.offset()+blockBytes) {
		records, end, _ := salt.parseBatch(data, &lead, true)
		offsets = append(offsets, end.offset())
		for _, r := range append(records, lead) {
			offsets = append(offsets, r.at.offset()+int64(len(offsets)%headerBytes), r.at.offset()+headerBytes+int64(r.length/2))
		}
	}
	return offsets
}

func TestNoFlippedBitGoesUnnoticed(t *testing.T) {
	s := newSample(t)
	outcomes := map[string]int{}
	for _, seg := range s.log.allSegments() {
		for _, offset := range s.targets(seg) {
			t.Run(fmt.Sprint(seg.number, "/", offset), func(t *testing.T) {
				outcomes[s.flipAndJudge(t, positionOf(seg.number, offset))]++
			})
		}
	}
	if len(outcomes) != 4 {
		t.Errorf("the flips did not reach every outcome: %v", outcomes)
	}
}

func (s *sample) flipAndJudge(t *testing.T, at position) (outcome string) {
	disk := s.copy()
	flipAt(disk, at)
	l := openOn(t, disk)
	for n := range ids.Queue(2) {
		for _, x := range s.log.Group(n + 1).live {
			if x.at <= at && at < x.at+position(x.Length) {
				wantNoDamage(t, l)
				return "left to the message's checksum"
			}
		}
	}
	damaged := damagedGroups(l)
	if len(damaged) == 0 {
		check(s.model.differs(l))
		return "harmless"
	}
	for n := range ids.Queue(2) {
		g, m := l.Group(n+1), &s.model[n]
		if damaged[0] != 0 && !slices.Contains(damaged, g.id) {
			check(errors.Join(m.sameIndex(g), m.sameBytes(g)))
		}
		for last, _ := g.Last(); last >= max(g.First(), 7) && g.First() != 0; last-- {
			if entry, err := g.ReadEntry(last); !errors.Is(err, ErrDamaged) && !bytes.Equal(entry.Data, bodyOf(g, last, 8000)) {
				t.Fatalf("group %d offers a wrong entry %d", g.id, last)
			}
		}
	}
	recovers(t, disk, l)
	if damaged[0] == 0 {
		return "unknown groups"
	}
	return "attributed"
}

func TestADamagedGroupKeepsItsOtherEntriesAndTheEvidence(t *testing.T) {
	s := newSample(t)
	disk, at := s.copy(), placeOf(s.log.Group(1), Span{10, 0, 1})
	flipAt(disk, at)
	before := contents(disk)[segmentName(at.segment())]
	l := openOn(t, disk)
	wantDamaged(t, l, 1)
	wantLast(t, l.Group(1), 12)
	if _, err := l.Group(1).ReadEntry(10); !errors.Is(err, ErrDamaged) {
		t.Fatalf("the damaged entry is read with %v", err)
	}
	wantLast(t, l.Group(2), 12)
	must(l.Group(2).Drop())
	for range 40 {
		add(l.Group(1), 30_000)
		snapshot(l.Group(1))
	}
	if contents(disk)[segmentName(at.segment())] != before {
		t.Fatal("the damaged segment changed")
	}
	recovers(t, disk, l)
}

func TestALostTruncationDoesNotSpliceTwoHistories(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	g := l.Group(1)
	add(g, 10)
	add(g, 10)
	truncation := position(must(g.TruncateFrom(2))) - headerBytes
	check(l.Wait(Ticket(truncation + headerBytes)))
	check(l.Wait(must(g.Append([]Entry{{Index: 2, Term: 2, Data: []byte("new")}}))))
	replacement := placeOf(g, Span{2, 0, 1}) - headerBytes
	must(g.Append([]Entry{{Index: 3, Term: 2}}))
	check(l.Close())
	flipAt(disk, truncation)
	flipAt(disk, replacement)
	l = openOn(t, disk)
	wantDamaged(t, l, 0, 1)
	wantLast(t, l.Group(1), 2)
}

func TestLostFilesAreNoticed(t *testing.T) {
	s := newSample(t)
	for _, seg := range s.log.allSegments() {
		path := pathOf(seg.number)
		for name, harm := range map[string]func(*crashfs.FS){
			"missing":   func(disk *crashfs.FS) { check(disk.Remove(path)) },
			"emptied":   func(disk *crashfs.FS) { check(disk.Truncate(path, 0)) },
			"truncated": func(disk *crashfs.FS) { check(disk.Truncate(path, blockBytes+100)) },
			"zeroed": func(disk *crashfs.FS) {
				check(disk.Truncate(path, 0))
				check(must(disk.Open(path, vfs.Existing)).Allocate(seg.size))
			},
		} {
			t.Run(fmt.Sprint(seg.number, "/", name), func(t *testing.T) {
				disk := s.copy()
				harm(disk)
				l := openOn(t, disk)
				if seg.is(flagSettled) {
					wantDamaged(t, l, 1, 2) // It held bodies of both, and nothing else that matters.
					wantLast(t, l.Group(1), 12)
				} else if groups := damagedGroups(l); len(groups) == 0 || groups[0] != 0 {
					t.Fatalf("damage: %v", l.Damage())
				}
				recovers(t, disk, l)
			})
		}
	}
}

func TestOneManifestIsEnoughAndNoneIsDamage(t *testing.T) {
	s := newSample(t)
	for _, lost := range [][]string{manifestNames[:1], manifestNames[1:], manifestNames[:]} {
		for _, harm := range []func(disk *crashfs.FS, path string){
			func(disk *crashfs.FS, path string) { check(disk.Remove(path)) },
			func(disk *crashfs.FS, path string) { check(disk.Truncate(path, 0)) },
			func(disk *crashfs.FS, path string) { flip(disk, path, 9) }, // In the version.
		} {
			disk := s.copy()
			for _, name := range lost {
				harm(disk, filepath.Join(testDir, name))
			}
			l := openOn(t, disk)
			check(s.model.differs(l))
			if l.Fresh() || slices.Equal(damagedGroups(l), []ids.Queue{0}) != (len(lost) == 2) {
				t.Fatalf("without %v: fresh %v, damage %v", lost, l.Fresh(), l.Damage())
			}
			recovers(t, disk, l)
		}
	}
}

func TestABadBodyIsCarriedAlongUntilItIsRepaired(t *testing.T) {
	disk := crashfs.New()
	l := openWith(t, Options{FS: disk, Dir: testDir, SegmentBytes: testSegment, CacheBytes: 4000})
	g := l.Group(1)
	span := Span{add(g, 1000), 100, 200}
	check(l.Wait(must(g.SaveSnapshot(Snapshot{Index: 1, Term: 1, Live: []Span{span}, KeepFrom: 1}))))
	flipAt(disk, placeOf(g, span))
	wantSpans(t, g, span) // From the cache.
	good, bad := bodyOf(g, 1, 1000)[100:300], must(g.ReadUncached([]Span{span}))[0]
	if bytes.Equal(good, bad) {
		t.Fatal("ReadUncached did not go to the disk")
	}
	for id := ids.Queue(2); exists(disk, 1); id++ {
		add(l.Group(id), 30_000)
		snapshot(l.Group(id))
	}
	disk = disk.Crash(1)
	l = openOn(t, disk)
	wantNoDamage(t, l)
	g = l.Group(1)
	if e, err := g.ReadEntry(1); !errors.Is(err, ErrDamaged) || !bytes.Equal(e.Data[100:300], bad) {
		t.Fatalf("reading the bad entry: %v", err)
	}
	check(l.Wait(must(g.PutSpans([]Span{span}, [][]byte{good}))))
	g = openOn(t, disk.Crash(2)).Group(1)
	if !bytes.Equal(must(g.ReadEntry(1)).Data, bodyOf(g, 1, 1000)) {
		t.Fatal("the repair did not take")
	}
}

func contents(disk *crashfs.FS) map[string]string {
	files := map[string]string{}
	for _, name := range must(disk.List(testDir)) {
		if f, err := disk.Open(filepath.Join(testDir, name), vfs.Existing); err == nil {
			files[name] = string(must(readAll(f)))
		}
	}
	return files
}

func TestANewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	s := newSample(t)
	for name, magic := range map[string]string{manifestNames[1]: manifestMagic, segmentName(2): segmentMagic} {
		disk := s.copy()
		must(must(disk.Open(filepath.Join(testDir, name), vfs.Existing)).WriteAt(envelop(magic, formatVersion+1, []byte("new")), 0))
		before := contents(disk)
		if _, err := Open(Options{FS: disk, Dir: testDir}); !errors.Is(err, ErrNewerFormat) {
			t.Errorf("a newer %s: %v", name, err)
		}
		if !maps.Equal(before, contents(disk)) {
			t.Errorf("a newer %s: the directory changed", name)
		}
	}
}
