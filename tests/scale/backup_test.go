package scale

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// BenchmarkBackup takes so many megabytes of 4 KiB messages from three nodes to a file, and from there into one
// node and into three, which share a disk.
func BenchmarkBackup(b *testing.B) {
	const messageBytes = 4 << 10
	atSizes(b, func(r rig, megabytes int) {
		source, messages := r.connect(0), megabytes*1e6/messageBytes
		source.declare("q")
		source.pour("q", messages, messageBytes)
		file := filepath.Join(r.TempDir(), "backup")
		r.Node(0).Kill()
		r.restart(0, "q") // So that its peak is the backup's.
		r.timeCommand(megabytes, "backup", file)
		r.Close()

		for _, nodes := range []int{1, 3} {
			fresh := rig{r.B, get(testbed.Start(nodes))}
			r.Cleanup(fresh.Close)
			fresh.timeCommand(megabytes, "restore", file)
			if got := fresh.connect(0).depth("q"); got < messages-1 {
				r.Fatalf("%d of %d messages were restored", got, messages)
			}
			fresh.Close()
		}
	}, 500, 2000)
}

func (r rig) timeCommand(megabytes int, verb, file string) {
	syscall.Sync()
	cmd, began := exec.Command(get(testbed.Binary()), verb, file, "--node", r.Node(0).Address(testbed.HTTP)), time.Now()
	get(testbed.Output(cmd))
	verb = fmt.Sprint(verb, len(r.Nodes()))
	r.ReportMetric(float64(megabytes)/time.Since(began).Seconds(), verb+"-MB/s")
	r.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, verb+"-command-MiB")
	r.ReportMetric(peakResidentBytes(r.Node(0))/(1<<20), verb+"-node-MiB")
}
