package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestNodeKeepsItsLeaseOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=8m"); err != nil {
		t.Skipf("a disk to fill needs the right to mount one: %v", err)
	}
	t.Cleanup(func() { check(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	a := newNode(t, "a")
	a.path = filepath.Join(disk, "data")
	a.start().must(durable("q"))
	awaitLeases(t, a)
	life := a.Sender()

	filler := filepath.Join(disk, "filler")
	equal(t, "the disk is full", errors.Is(os.WriteFile(filler, make([]byte, 8<<20), 0o600), syscall.ENOSPC), true)
	for i := range 1000 {
		a.must(bind("q", fmt.Sprint(i)))
	}
	joined(t, "b", a)
	a.awaitLog("cannot store the addresses")
	equal(t, "incarnation", a.Sender(), life)

	check(t, os.Remove(filler))
	eventually(t, "the addresses are stored", func() bool { return len(a.dir.Identity().Peers) == 1 })
}
