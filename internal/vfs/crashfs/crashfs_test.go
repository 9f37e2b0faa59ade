package crashfs

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/vfs"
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

// withFile returns a disk on which /d/f durably holds two sectors of 'a'.
func withFile() (*FS, vfs.File) {
	disk := New()
	check(disk.MakeDir("/d"))
	f := must(disk.Open("/d/f", vfs.Create))
	fill(f, 'a')
	check(f.Sync())
	check(disk.SyncDir("/d"))
	return disk, f
}

func fill(f vfs.File, b byte) { must(f.WriteAt(bytes.Repeat([]byte{b}, 2*sectorBytes), 0)) }

// sectors returns the letter that fills each sector of /d/f.
func sectors(t *testing.T, disk *FS) string {
	t.Helper()
	b := make([]byte, 2*sectorBytes)
	must(must(disk.Open("/d/f", vfs.Existing)).ReadAt(b, 0))
	if !bytes.Equal(b[1:sectorBytes], b[:sectorBytes-1]) {
		t.Fatal("a sector was torn")
	}
	return string([]byte{b[0], b[sectorBytes]})
}

func TestUnsyncedWritesAreDroppedTornAndReordered(t *testing.T) {
	disk, f := withFile()
	fill(f, 'b')
	fill(f, 'c')
	seen := map[string]bool{}
	for seed := range uint64(500) {
		got := sectors(t, disk.Crash(seed))
		if again := sectors(t, disk.Crash(seed)); again != got {
			t.Fatalf("seed %d gave %s, then %s", seed, got, again)
		}
		seen[got] = true
	}
	if len(seen) != 9 {
		t.Fatalf("outcomes %v, want every pair of a, b and c", seen)
	}
	if _, err := f.WriteAt([]byte{1}, 0); !errors.Is(err, ErrDown) {
		t.Fatalf("write after the crash: %v", err)
	}
}

func TestNamesNeedASyncOfTheDirectory(t *testing.T) {
	for _, synced := range []bool{false, true} {
		disk, _ := withFile()
		check(disk.Rename("/d/f", "/d/g"))
		check(must(disk.Open("/d/h", vfs.Create)).Sync())
		want := 4 // f or g, with or without h
		if synced {
			check(disk.SyncDir("/d"))
			want = 1
		}
		seen := map[string]bool{}
		for seed := range uint64(100) {
			seen[strings.Join(must(disk.Crash(seed).List("/d")), "")] = true
		}
		if len(seen) != want || !seen["gh"] {
			t.Errorf("synced %v: outcomes %v", synced, seen)
		}
	}
}

func TestKillKeepsWritesWithoutSyncingThem(t *testing.T) {
	disk, f := withFile()
	fill(f, 'b')
	disk = disk.Kill()
	if got := sectors(t, disk); got != "bb" {
		t.Fatalf("after the kill: %s", got)
	}
	for seed := range uint64(100) {
		if sectors(t, disk.Crash(seed)) == "aa" {
			return
		}
	}
	t.Fatal("the write survived every power cut")
}

func TestAFailedSyncIsNotMadeGoodByTheNext(t *testing.T) {
	disk, f := withFile()
	fill(f, 'b')
	disk.BeforeSync(func() error { return syscall.EIO })
	if err := f.Sync(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("sync: %v", err)
	}
	disk.BeforeSync(nil)
	check(f.Sync())
	if got := sectors(t, disk.Crash(1)); got != "aa" {
		t.Fatalf("after the crash: %s", got)
	}
}

func TestCapacityRefusesOnlyGrowth(t *testing.T) {
	disk, f := withFile()
	disk.SetCapacity(disk.Used())
	fill(f, 'b')
	g := must(disk.Open("/d/g", vfs.Create))
	if err := g.Allocate(1); !vfs.IsFull(err) {
		t.Fatalf("growth on a full disk: %v", err)
	}
	check(disk.Remove("/d/f"))
	check(g.Allocate(2 * sectorBytes))
}

func TestStopAtCountsChanges(t *testing.T) {
	disk, f := withFile()
	disk.StopAt(2)
	fill(f, 'b')
	must(f.Size())
	if err := f.Sync(); !errors.Is(err, ErrDown) {
		t.Fatalf("the second change: %v", err)
	}
}
