package chaos

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// damageReport matches a line in which a node says that it found damage.
var damageReport = regexp.MustCompile(`(?i)(WARN|ERROR).*(damage|missing|lost|repair)`)

// awaitReport waits for a node to print a match, after the first since bytes of its output.
func awaitReport(t *testing.T, node *testbed.Node, since int, report *regexp.Regexp) {
	t.Helper()
	eventually(t, node.Name()+" to print "+report.String(), func() bool { return report.MatchString(node.Log()[since:]) })
}

func TestRepairedNodeOutlivesAnother(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*cluster, *client){
		"wiped":   func(c *cluster, _ *client) { c.wipe(c.Node(2)) },
		"flipped": func(c *cluster, writer *client) { must(c.t, faults.FlipBody(c.Node(2), writer.body(700))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			writer := connect(t, c.Node(0))
			writer.fill(span(0, 1500))
			c.awaitReplicas()
			must(t, c.Node(2).Stop())

			harm(c, writer)
			c.revive(c.Node(2))
			c.awaitReplicas()
			c.Node(0).Kill()

			connect(t, c.Node(2)).expectFilled(span(0, 1500))
		})
	}
}

// The harms take turns on the nodes of one cluster, so each repair draws on earlier ones.
func TestDamagedFileIsReportedAndRestored(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]string{
		"segment": "log/*.segment", "manifest": "log/manifest-a", "catalog": "catalog/raft.db", "identity": "identity",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			connect(t, c.Node(0)).fill(span(0, 200))
			random := rand.New(rand.NewPCG(*firstSeed, 0))
			for i, harm := range faults.Harms {
				t.Log(harm)
				c.awaitReplicas()
				victim := c.Node(i % 3)
				must(t, victim.Stop())
				paths, _ := filepath.Glob(filepath.Join(victim.DataDir(), pattern))
				if len(paths) == 0 {
					t.Fatalf("%s has no %s", victim.Name(), pattern)
				}
				must(t, harm.Apply(paths[0], random))
				since := len(victim.Log())
				c.revive(victim)
				if harm == faults.Empty || harm == faults.Delete { // The others may hit bytes that nothing needs.
					awaitReport(t, victim, since, damageReport)
				}
			}
			c.awaitReplicas()
			c.leaveOnly(0)
			connect(t, c.Node(0)).expectFilled(span(0, 200))
		})
	}
}

// Node 3 helps to confirm messages that node 2 never sees, and then forgets them. Were it to vote
// for node 2, the two would go on without those messages.
func TestNodeDoesNotVoteOnWhatItForgot(t *testing.T) {
	t.Parallel()
	for name, forget := range map[string]func(*testbed.Node) error{
		"directory": func(n *testbed.Node) error { return os.RemoveAll(n.DataDir()) },
		"log":       func(n *testbed.Node) error { return os.RemoveAll(filepath.Join(n.DataDir(), "log")) },
		"segments": func(n *testbed.Node) error {
			segments, err := faults.Segments(n)
			for i := 0; err == nil && i < len(segments); i++ {
				err = os.Truncate(segments[i], 0)
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			writer := connect(t, c.Node(0))
			writer.fill(span(0, 10))
			c.awaitReplicas()
			c.Node(1).Kill()
			writer.fill(span(10, 20))
			c.KillAll()
			must(t, forget(c.Node(2)))

			must(t, c.Node(1).Start())
			must(t, c.Node(2).Start())
			c.expectNoService(c.Node(1), spread)

			must(t, c.StartAll())
			c.awaitReplicas()
			connect(t, c.Node(2)).expectFilled(span(0, 20))
		})
	}
}

func TestBodyDamagedUnderARunningNode(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	writer := connect(t, c.Node(0))
	writer.fill(span(0, 200))
	c.awaitReplicas()
	// A restart empties the node's cache, so that it has to read the disk.
	must(t, c.Node(2).Stop())
	c.revive(c.Node(2))
	c.awaitReplicas()

	must(t, faults.FlipBody(c.Node(2), writer.body(100)))
	connect(t, c.Node(2)).expectFilled(span(0, 200))
}

func TestScrubFindsDamageThatNobodyReads(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	writer := connect(t, c.Node(0))
	writer.fill(span(0, 200))
	c.awaitReplicas()

	since := len(c.Node(2).Log())
	must(t, faults.FlipBody(c.Node(2), writer.body(100)))
	for _, queue := range spread {
		awaitReport(t, c.Node(2), since, regexp.MustCompile("WARN.*repaired.*queue="+queue))
	}
	c.awaitReplicas()
	c.leaveOnly(2)
	connect(t, c.Node(2)).expectFilled(span(0, 200))
}

func TestNoGoodCopyLeft(t *testing.T) {
	t.Parallel()
	const spoiled = 1050
	for _, size := range []int{1, 3} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			t.Parallel()
			c := start(t, size)
			writer := connect(t, c.Node(0))
			writer.declare("unlucky")
			writer.fill(span(0, 50))
			for n := 1000; n < 1100; n++ {
				writer.publish("", "unlucky", []int{n})
			}
			writer.fill(span(50, 100))
			c.awaitReplicas()
			c.KillAll()
			for _, node := range c.Nodes() {
				must(t, faults.FlipBody(node, writer.body(spoiled)))
			}
			must(t, c.StartAll())

			reader := connect(t, c.Node(0))
			reader.expectFilled(span(0, 100))
			// Unless a snapshot had come first, the damage cuts the queue's log short.
			eventually(t, "the queue to go on", func() bool {
				_, _ = c.Node(0).Ask("accept-loss", "unlucky")
				return reader.send("", "unlucky", 2000, amqp.Persistent).Wait()
			})
			deliveries, err := reader.Consume("unlucky", "", true, false, false, false, nil)
			must(t, err)
			for last := 0; last != 2000; {
				d := receive(t, "what is left of the queue", deliveries)
				n, _ := strconv.Atoi(d.MessageId)
				if n <= last || n == spoiled || !bytes.Equal(d.Body, reader.body(n)) {
					t.Fatalf("message %s, after %d, is out of order or damaged", d.MessageId, last)
				}
				if next := max(last+1, 1000); n != next && next < spoiled {
					t.Fatalf("message %d is gone, though it came before the damage", next)
				}
				last = n
			}
			named := regexp.MustCompile(`(?i)(lost|no good copy).*unlucky|unlucky.*(lost|no good copy)`)
			eventually(t, "a node to name the queue that lost messages", func() bool {
				for _, node := range c.Nodes() {
					if named.MatchString(node.Log()) {
						return true
					}
				}
				return false
			})
		})
	}
}
