package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestTheCatalogWorksOnAFullDisk(t *testing.T) {
	t.Parallel()
	const diskBytes = 48 << 20
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", diskBytes)); err != nil {
		t.Skipf("a disk to fill needs the right to mount one: %v", err)
	}
	t.Cleanup(func() { check(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	a := newNode(t, "a")
	a.path = filepath.Join(disk, "data")
	a.start().must(durable("q"))
	awaitLeases(t, a)
	life := a.Sender()

	// The other program takes every block that comes free.
	filler, err := os.Create(filepath.Join(disk, "filler"))
	check(t, err)
	defer filler.Close()
	block := make([]byte, 1<<20)
	fill := func() {
		var err error
		for err == nil {
			_, err = filler.Write(block)
		}
		equal(t, "the disk is full", errors.Is(err, syscall.ENOSPC), true)
	}
	binding := func(i int) topology.Bind { return bind("q", fmt.Sprint(i, strings.Repeat("k", 240))) }
	fill()
	for i := range 2200 {
		a.must(binding(i))
		a.must(topology.Unbind(binding(i)))
	}

	// What grows without end is refused while there is still room to take it back.
	bound := 0
	for ; ; bound++ {
		large := binding(bound)
		large.Binding.Arguments = amqp.Table{"padding": strings.Repeat("x", 20_000)}
		if _, err := a.try(large); err != nil {
			refused(t, err, "disk of node 'a' is full")
			break
		}
	}
	equal(t, "some bindings were added", bound > 0, true)
	equal(t, "incarnation", a.Sender(), life)

	a.stop()
	fill()
	awaitLeases(t, a.start())
	a.must(topology.DeleteQueue{ID: a.queue("q").ID})

	check(t, filler.Truncate(0))
	eventually(t, "queues can be declared again", func() bool {
		_, err := a.try(durable("again"))
		return err == nil
	})
}
