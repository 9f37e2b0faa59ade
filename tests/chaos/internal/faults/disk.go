package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// CanDelaySyncs returns nil if strace is installed and may attach to a node.
var CanDelaySyncs = sync.OnceValue(func() error {
	if _, err := exec.LookPath("strace"); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("to slow a node's disk needs root")
	}
	return exec.Command("strace", "-o", os.DevNull, "true").Run()
})

// DelaySyncs holds up each of a running node's syncs, until cure is called.
func DelaySyncs(node *testbed.Node, delay time.Duration) (cure func(), err error) {
	tracer, err := testbed.Launch(exec.Command("strace", "-f", "-qq", "-o", os.DevNull, "-p", strconv.Itoa(node.PID()),
		"-e", "trace=fdatasync,fsync", "-e", fmt.Sprintf("inject=fdatasync,fsync:delay_enter=%dms", delay.Milliseconds())))
	if err != nil {
		return nil, err
	}
	cure = tracer.Kill // The system then lets the node go on.
	if !poll(5*time.Millisecond, func() bool { return allTraced(node.PID()) }) {
		cure()
		return nil, errors.New("strace did not attach")
	}
	return cure, nil
}

func allTraced(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, thread := range threads {
		if status, _ := os.ReadFile(thread); strings.Contains(string(status), "TracerPid:\t0\n") {
			return false
		}
	}
	return len(threads) > 0
}

func (k *strike) hangDisk() error {
	k.expose(k.victim)
	cure, err := DelaySyncs(k.victim, time.Hour)
	if err != nil {
		return err
	}
	defer cure()
	if !poll(20*time.Millisecond, func() bool { return !k.victim.Ready() }) {
		return errors.New("the node stays ready")
	}
	return k.hold(k.others...)
}

// Backup copies a node's directory as a snapshot of its machine would. Restore puts that back, on a stopped node.
func Backup(node *testbed.Node) (restore func() error, err error) {
	node.Freeze()
	defer node.Thaw()
	poll(time.Millisecond, func() bool { return !node.Running() || isStopped(node.PID()) })
	backup := node.DataDir() + ".backup"
	return func() error {
		return errors.Join(os.RemoveAll(node.DataDir()), os.Rename(backup, node.DataDir()))
	}, os.CopyFS(backup, os.DirFS(node.DataDir()))
}

// isStopped waits out the calls that were under way when the process was frozen. It is true where it cannot tell.
func isStopped(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, thread := range threads {
		if status, err := os.ReadFile(thread); err == nil && !strings.Contains(string(status), "(stopped)") {
			return false
		}
	}
	return true
}

// restoreOldCopy has the victim confirm messages that one other node never sees, and then forget them.
func (k *strike) restoreOldCopy() error {
	k.expose(k.Cluster.Nodes()...)
	restore, err := Backup(k.victim)
	if err != nil {
		return err
	}
	if err := k.AwaitProgress(k.Cluster.Nodes()...); err != nil {
		return err
	}
	if err := k.others[0].Stop(); err != nil {
		return err
	}
	if err := k.AwaitProgress(k.victim, k.others[1]); err != nil {
		return err
	}
	k.kill(k.victim, k.others[1])
	if err := errors.Join(restore(), k.victim.Start(), k.others[0].Start()); err != nil {
		return err
	}
	time.Sleep(k.upTo(longestHold))
	return k.others[1].Start()
}
