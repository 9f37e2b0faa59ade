package wal

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testDir     = "/log"
	testSegment = 64 << 10
	// patience is generous because tests share the machine.
	patience = time.Minute
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// openOn opens a log with tiny segments and no cache to speak of, so that reads go to the disk.
func openOn(t testing.TB, disk vfs.FS) *Log {
	t.Helper()
	return openWith(t, Options{FS: disk, Dir: testDir, SegmentBytes: testSegment, CacheBytes: 1})
}

func openWith(t testing.TB, opts Options) *Log {
	t.Helper()
	l, err := Open(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

// body returns bytes that depend only on the seed.
func body(seed uint64, size int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	b := make([]byte, size)
	must(rand.NewChaCha8(key).Read(b))
	return b
}

func bodyOf(g *Group, index uint64, size int) []byte { return body(uint64(g.id)<<32|index, size) }

// add appends an entry of term 1 that holds bodyOf, waits for it and returns its index.
func add(g *Group, size int) uint64 {
	last, _ := g.Last()
	check(g.log.Wait(must(g.Append([]Entry{{Index: last + 1, Term: 1, Data: bodyOf(g, last+1, size)}}))))
	return last + 1
}

// snapshot replaces all the group's entries by a snapshot that keeps these spans, and waits for it.
func snapshot(g *Group, live ...Span) {
	last, term := g.Last()
	check(g.log.Wait(must(g.SaveSnapshot(Snapshot{Index: last, Term: term, State: body(last, 50), Live: live, KeepFrom: last + 1}))))
}

func wantSpans(t *testing.T, g *Group, spans ...Span) {
	t.Helper()
	for i, got := range must(g.Read(spans)) {
		if s := spans[i]; !bytes.Equal(got, bodyOf(g, s.Index, int(s.end()))[s.Offset:]) {
			t.Fatalf("group %d: span %+v gave %d wrong bytes", g.id, s, len(got))
		}
	}
}

func wantLast(t *testing.T, g *Group, want uint64) {
	t.Helper()
	if last, _ := g.Last(); last != want {
		t.Fatalf("group %d ends at %d, want %d", g.id, last, want)
	}
}

func wantNoDamage(t *testing.T, l *Log) {
	t.Helper()
	if damage := l.Damage(); len(damage) > 0 {
		t.Fatalf("damage: %v", damage)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func pathOf(segment uint32) string { return filepath.Join(testDir, segmentName(segment)) }

func flip(disk vfs.FS, path string, offset int64) {
	f := must(disk.Open(path, vfs.Existing))
	var b [1]byte
	must(f.ReadAt(b[:], offset))
	b[0] ^= 1 << (offset % 8)
	must(f.WriteAt(b[:], offset))
	check(f.Sync())
	check(f.Close())
}

func flipAt(disk vfs.FS, at position) { flip(disk, pathOf(at.segment()), at.offset()) }

// placeOf returns where the first byte of a span lies.
func placeOf(g *Group, s Span) position {
	g.mu.Lock()
	defer g.mu.Unlock()
	found, _ := g.resolve(nil, s)
	return found[0].at
}

func exists(disk *crashfs.FS, segment uint32) bool {
	_, err := disk.Open(pathOf(segment), vfs.Existing)
	return err == nil
}
