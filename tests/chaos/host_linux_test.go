package chaos

import (
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sys/unix"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func delaySyncs(t *testing.T, node *testbed.Node, delay time.Duration) (cure func()) {
	if err := faults.CanDelaySyncs(); err != nil {
		t.Skip(err)
	}
	cure, err := faults.DelaySyncs(node, delay)
	must(t, err)
	t.Cleanup(cure)
	return cure
}

// The victim leads the catalog and some queues.
func TestNodeWithAHungDiskCountsAsDownAndReturns(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	connect(t, c.Node(0)).fill(span(0, 1))
	c.awaitReplicas()
	i := 0
	eventually(t, "a leader of the catalog", func() bool { i++; return metric(t, c.Node(i%3), "trefoil_catalog_leader") == 1 })
	victim, other := c.Node(i%3), c.Node((i+1)%3)
	user := connect(t, other)

	cure := delaySyncs(t, victim, time.Hour)
	user.fill(span(1, 2))
	user.declare("meanwhile")
	awaitStatus(t, other, "the disk of node "+victim.Name()+" hangs")
	if victim.Ready() || metric(t, victim, "trefoil_disk_hung") != 1 {
		t.Error("the node does not report its disk")
	}
	cure()
	c.awaitReplicas()
	connect(t, victim).expectFilled(span(0, 2))
}

func TestNodeWithASlowDiskGivesUpLeading(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	slow, user := c.Node(0), connect(t, c.Node(1))
	user.fill(nil)
	delaySyncs(t, slow, 250*time.Millisecond)
	eventually(t, "it to lead nothing", func() bool {
		user.fill([]int{0})
		return metric(t, slow, "rabbitmq_queues") == 0 && metric(t, slow, "trefoil_catalog_leader") == 0
	})
	awaitStatus(t, c.Node(1), "the disk of node node1")
}

func TestOneWrongClockDiscardsAndReleasesNothing(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		c := start(t, size)
		user, hour := connect(t, c.Node(0)), time.Hour.Milliseconds()
		for _, queue := range spread {
			user.declareWith(queue, amqp.Table{"x-message-ttl": hour, "x-expires": hour})
			user.publish("", queue, []int{0})
			user.publishAs(queue, 9, amqp.Publishing{Headers: amqp.Table{"x-opt-delivery-delay": hour}})
		}
		for i, offset := range []time.Duration{-2 * time.Hour, 2 * time.Hour, 0} {
			must(t, c.Node(0).ShiftClock(offset))
			awaitStatus(t, c.Node(size-1), []string{"node1 is 2h0m0s behind", "node1 is 2h0m0s ahead", "is healthy"}[i])
			for _, queue := range spread {
				user.publish("", queue, []int{i + 1})
			}
		}
		user.expectFilled(span(0, 4))
	}
}

func TestSocketsCannotUseUpTheDescriptors(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	node := c.Node(0)
	user := connect(t, node)
	user.declare("big")
	must(t, unix.Prlimit(node.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128}, nil))
	for range 140 {
		socket, err := net.Dial("tcp", node.Address(testbed.AMQP))
		must(t, err)
		defer socket.Close()
	}
	awaitStatus(t, node, "has refused clients")
	user.bodyBytes = 4 << 20
	user.publish("", "big", span(0, 40)) // That takes new segments.
	user.expect("big", span(0, 40))
}

func TestReaderOfTheLogAndSignalsCannotStopANode(t *testing.T) {
	t.Parallel()
	node := layOut(t, testbed.Config{Nodes: 1}).Node(0)
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	_ = writer.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	_, _ = writer.Write(make([]byte, 4<<20)) // It is full from the start.
	command := node.Command()
	command.Stderr, command.Env = writer, append(command.Env, "TREFOIL_VERSION=1")
	must(t, node.StartCommand(command))
	writer.Close()
	must(t, node.AwaitReady())
	connect(t, node).fill(span(0, 1))

	reader.Close()
	must(t, syscall.Kill(node.PID(), syscall.SIGHUP))
	ask(t, node, "vhosts add logged") // That writes a line.
	connect(t, node).expectFilled(span(0, 1))
	must(t, node.Stop())
}
