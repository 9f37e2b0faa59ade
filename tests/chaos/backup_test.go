package chaos

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// backUp runs a backup whose reader stops after the first megabyte, for as long as meanwhile takes.
func (c *cluster) backUp(addresses string, meanwhile func()) (file string) {
	c.t.Helper()
	binary, err := testbed.Binary()
	must(c.t, err)
	pipe, into, err := os.Pipe()
	must(c.t, err)
	defer pipe.Close()
	var complaints bytes.Buffer
	cmd := exec.Command(binary, "backup", "-", "--node", addresses)
	cmd.Stdout, cmd.Stderr = into, &complaints
	process, err := testbed.Launch(cmd)
	must(c.t, errors.Join(err, into.Close()))
	var all bytes.Buffer
	_, err = io.CopyN(&all, pipe, 1<<20)
	must(c.t, err)
	meanwhile()
	_, err = io.Copy(&all, pipe)
	if err := errors.Join(err, process.Wait(patience)); err != nil {
		c.t.Fatalf("%v: %s", err, &complaints)
	}
	c.t.Log(&complaints)
	file = filepath.Join(c.t.TempDir(), "backup")
	must(c.t, os.WriteFile(file, all.Bytes(), 0o600))
	return file
}

func restoreInto(t *testing.T, nodes int, file string) *cluster {
	t.Helper()
	c := start(t, nodes)
	_, err := c.Node(0).Ask("restore", file)
	must(t, err)
	return c
}

// Bodies of this size fill several snapshots, and every buffer between a node and the backup's reader.
const backedUp, backedUpBytes = 3000, 16 << 10

func TestBackupKeepsItsMomentWhileTheQueueIsEmptied(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	worker := connect(t, c.Node(1))
	worker.bodyBytes = backedUpBytes
	worker.declare("q")
	worker.publish("", "q", span(0, backedUp))
	file := c.backUp(c.Node(0).Address(testbed.HTTP), func() {
		worker.take("q", span(0, backedUp))
		worker.publish("", "q", span(backedUp, 2*backedUp))
		worker.expect("q", span(backedUp, 2*backedUp))
	})
	reader := connect(t, restoreInto(t, 1, file).Node(0))
	reader.bodyBytes = backedUpBytes
	reader.expect("q", span(0, backedUp))
}

func TestBackupUnderLoadOutlivesItsNode(t *testing.T) {
	t.Parallel()
	const circling = 300
	c := start(t, 3)
	worker, rejecter := connect(t, c.Node(1)), connect(t, c.Node(2))
	worker.bodyBytes = backedUpBytes
	worker.declare("steady")
	worker.publish("", "steady", span(0, backedUp))
	// These messages are never consumed, and never rest.
	for queue, next := range map[string]string{"ring 1": "ring 2", "ring 2": "ring 3", "ring 3": "ring 1"} {
		rejecter.declareWith(queue, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": next})
	}
	rejecter.publish("", "ring 1", span(0, circling))
	var load sync.WaitGroup
	for _, queue := range []string{"ring 1", "ring 2", "ring 3"} {
		deliveries, err := rejecter.Consume(queue, "", false, false, false, false, nil)
		must(t, err)
		load.Go(func() {
			for d := range deliveries {
				_ = d.Reject(false) // It fails only at the end.
			}
		})
	}
	consumed := 0
	work := func(count int) {
		worker.publish("", "steady", span(backedUp+consumed, backedUp+consumed+count))
		for range count {
			_, _, err := worker.Get("steady", true)
			must(t, err)
			consumed++
		}
	}
	work(50)
	file := c.backUp(c.Node(0).Address(testbed.HTTP)+","+c.Node(1).Address(testbed.HTTP), func() {
		work(50)
		c.Node(0).Kill()
		work(50)
	})
	must(t, rejecter.connection.Close())
	load.Wait()

	fresh := restoreInto(t, 3, file)
	reader, seen := connect(t, fresh.Node(1)), map[int]bool{}
	fresh.eventually(func() string {
		for _, queue := range []string{"ring 1", "ring 2", "ring 3"} {
			for {
				d, ok, err := reader.Get(queue, true)
				if must(t, err); !ok {
					break
				}
				number, _ := strconv.Atoi(d.MessageId)
				seen[number] = true
			}
		}
		if len(seen) < circling {
			return strconv.Itoa(circling-len(seen)) + " of the messages that moved between queues are missing"
		}
		return ""
	})
	reader.bodyBytes = backedUpBytes
	reader.expect("steady", span(consumed, backedUp+consumed))
}

func TestInterruptedRestoreDoublesNothing(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	worker := connect(t, c.Node(0))
	worker.bodyBytes = backedUpBytes
	worker.declare("q")
	worker.publish("", "q", span(0, backedUp))
	file := c.backUp(c.Node(0).Address(testbed.HTTP), func() {})

	fresh := start(t, 3)
	reader := connect(t, fresh.Node(1))
	reader.bodyBytes = backedUpBytes
	reader.declare("q")
	binary, err := testbed.Binary()
	must(t, err)
	process, err := testbed.Launch(exec.Command(binary, "restore", file, "--node", fresh.Node(0).Address(testbed.HTTP)))
	must(t, err)
	for q := (amqp.Queue{}); q.Messages == 0 && process.Running(); must(t, err) {
		q, err = reader.QueueDeclarePassive("q", true, false, false, false, nil)
	}
	fresh.Node(0).Kill()
	process.Kill()
	_, err = fresh.Node(2).Ask("restore", file)
	must(t, err)
	reader.expect("q", span(0, backedUp))
}
