package cluster

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/routing"
	"github.com/trefoil-mq/trefoil/rpc"
)

// childVariable holds the data directory when the test binary is to be a node, which signals can reach.
const childVariable = "TREFOIL_TEST_NODE"

func TestMain(m *testing.M) {
	if path := os.Getenv(childVariable); path != "" {
		if err := runChild(path, os.Getenv("TREFOIL_SECRET")); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// The tests mostly wait for leases, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

// runChild founds a cluster, prints its gossip address, and runs for as long as its parent.
func runChild(path, secret string) error {
	directory, err := OpenDirectory(path, "child")
	if err != nil {
		return err
	}
	mesh, err := rpc.Listen(rpc.Config{Self: directory.Node(), Address: "127.0.0.1:0", Secret: secret})
	if err != nil {
		return err
	}
	c, err := Start(Config{Directory: directory, GossipAddress: "127.0.0.1:0", Secret: secret, Mesh: mesh, Table: routing.NewTable()})
	if err != nil {
		return err
	}
	fmt.Println(c.GossipAddress())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// ledByChild starts three voters, of which the founder and leader is another process.
func ledByChild(t testing.TB) (child *os.Process, a, b *node) {
	a, b = newNode(t, "a"), newNode(t, "b")
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), childVariable+"="+t.TempDir(), "TREFOIL_SECRET="+a.secret)
	command.Stderr = os.Stderr
	_, err := command.StdinPipe()
	check(t, err)
	output, err := command.StdoutPipe()
	check(t, err)
	check(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	address, err := bufio.NewReader(output).ReadString('\n')
	check(t, err)
	for _, n := range []*node{a, b} {
		n.join = []string{strings.TrimSpace(address)}
		n.start()
	}
	eventually(t, "all three vote", func() bool { return len(a.seats()) == 3 && len(b.seats()) == 3 })
	awaitLeases(t, a, b)
	a.must(durable("before"))
	return command.Process, a, b
}

func TestSurvivorsKeepTheirIncarnationsWhenTheLeaderFreezes(t *testing.T) {
	t.Parallel()
	child, a, b := ledByChild(t)
	lives := senders(a, b)
	first := a.member("child").Incarnation

	check(t, child.Signal(syscall.SIGSTOP))
	a.must(durable("during"))
	eventually(t, "the frozen node's incarnation ends", func() bool { return !b.member("child").Live })

	check(t, child.Signal(syscall.SIGCONT))
	eventually(t, "it begins another", func() bool { return b.member("child").Live && b.member("child").Incarnation > first })
	b.must(durable("after"))
	equal(t, "incarnations", senders(a, b), lives)
	equal(t, "cold start", a.table.ColdStart(), 0)
}

// countLapses counts how often any of the nodes loses its lease from now on.
func countLapses(nodes ...*node) *atomic.Int64 {
	lapses := new(atomic.Int64)
	for _, n := range nodes {
		c := n.Cluster
		c.Watch(func() {
			if !c.Leased() {
				lapses.Add(1)
			}
		})
	}
	return lapses
}

func TestSurvivorsKeepTheirLeasesWhenTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	child, a, b := ledByChild(t)
	d := joined(t, "d", a)
	lapses := countLapses(a, b, d)
	check(t, child.Kill())
	eventually(t, "its incarnation ends", func() bool { return !d.member("child").Live })
	equal(t, "lapses", lapses.Load(), 0)
}
