package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// patience bounds every wait for a node. It is long because tests share their machine.
	patience = 60 * time.Second
	// probeTimeout bounds one dial or one question to /ready; a frozen node accepts and never answers.
	probeTimeout = 3 * time.Second
	probePause   = 20 * time.Millisecond
	// tailLines is how much of a node's output an error quotes.
	tailLines = 15
)

// A Listener is one of a node's addresses.
type Listener int

// The listeners, in the order of their ports.
const (
	AMQP Listener = iota
	HTTP
	Metrics
	RPC
	Gossip
	// These have their ports in the second block.
	Stream
	MQTT
	STOMP
	WebMQTT
	WebSTOMP

	listeners = Stream
)

// variables switch the other protocols on, in the binary under test. A test's flags outrank them.
var variables = map[Listener]string{Stream: "STREAM", MQTT: "MQTT", STOMP: "STOMP", WebMQTT: "WEB_MQTT", WebSTOMP: "WEB_STOMP"}

// A Node is one `trefoil serve` with its data directory, through any number of restarts.
type Node struct {
	cluster *Cluster
	index   int
	process atomic.Pointer[Process]
	// Binary, if set, is what the node starts in place of the binary under test. Flags are its own.
	Binary string
	Flags  []string
}

// Index returns the node's place in its cluster, from 0.
func (n *Node) Index() int { return n.index }

// Name returns node1 for index 0, and so on.
func (n *Node) Name() string { return "node" + strconv.Itoa(n.index+1) }

// DataDir returns the node's data directory.
func (n *Node) DataDir() string { return filepath.Join(n.cluster.dir, n.Name()) }

// URL returns the node's AMQP URL, with guest's login.
func (n *Node) URL() string { return "amqp://guest:guest@" + n.Address(AMQP) + "/" }

// Address returns the host and port of a listener.
func (n *Node) Address(l Listener) string {
	port := n.cluster.ports.Base + n.index*int(listeners) + int(l%listeners) + int(l/listeners)*mirror
	if l == RPC || l == Gossip {
		return net.JoinHostPort(n.cluster.config.Network.Host(n.index), strconv.Itoa(port))
	}
	return loopback(port)
}

// Dial connects from the node's own network stack, where no fault of the network applies.
func (n *Node) Dial(network, address string) (conn net.Conn, err error) {
	err = n.cluster.config.Network.Do(n.index, func() error {
		conn, err = net.DialTimeout(network, address, probeTimeout)
		return err
	})
	return conn, err
}

// Command returns the command that Start runs, for a test that changes it.
func (n *Node) Command() *exec.Cmd {
	path, _ := Binary() // New has seen it succeed.
	cmd := exec.Command(cmp.Or(n.Binary, path), "serve", "--name", n.Name(), "--data", n.DataDir(),
		"--amqp", n.Address(AMQP), "--http", n.Address(HTTP), "--metrics", n.Address(Metrics),
		"--rpc", n.Address(RPC), "--gossip", n.Address(Gossip),
		"--join", n.cluster.join(), "--expect", strconv.Itoa(n.cluster.config.Nodes))
	cmd.Args = slices.Concat(cmd.Args, n.cluster.config.Flags, n.Flags)
	cmd.Env = append(os.Environ(), "TREFOIL_SECRET="+Secret, "TREFOIL_TEST_CLOCK_FILE="+n.clockPath())
	for l, variable := range variables {
		if n.Binary == "" {
			cmd.Env = append(cmd.Env, "TREFOIL_"+variable+"="+n.Address(l))
		}
	}
	return cmd
}

// Run runs a subcommand on the node's network stack, and returns what it printed.
func (n *Node) Run(args ...string) (string, error) {
	path, _ := Binary() // New has seen it succeed.
	cmd := exec.Command(path, args...)
	var output string
	err := n.cluster.config.Network.Do(n.index, func() (err error) {
		output, err = Output(cmd)
		return err
	})
	if err != nil {
		err = fmt.Errorf("trefoil %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return output, err
}

// Ask runs a subcommand that goes to this node's management API.
func (n *Node) Ask(args ...string) (string, error) {
	return n.Run(append(args, "--node", n.Address(HTTP))...)
}

// ShiftClock sets the node's wall clock this far from the true time, within 100 ms.
func (n *Node) ShiftClock(offset time.Duration) error {
	next := n.clockPath() + ".new" // The node must not read half a number.
	if err := os.WriteFile(next, strconv.AppendInt(nil, offset.Milliseconds(), 10), 0o644); err != nil {
		return err
	}
	return os.Rename(next, n.clockPath())
}

func (n *Node) clockPath() string { return filepath.Join(n.cluster.dir, n.Name()+".clock") }

// Start starts the node on its data, without waiting for it to be ready.
func (n *Node) Start() error { return n.StartCommand(n.Command()) }

// StartCommand is Start with a command other than the usual one.
func (n *Node) StartCommand(cmd *exec.Cmd) error {
	if n.Running() {
		return fmt.Errorf("%s is already running", n.Name())
	}
	output, err := os.OpenFile(n.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, cmp.Or[io.Writer](cmd.Stderr, output)
	return n.cluster.config.Network.Do(n.index, func() error {
		p, err := Launch(cmd)
		if err != nil {
			return fmt.Errorf("start %s: %w", n.Name(), err)
		}
		n.process.Store(p)
		return nil
	})
}

// Running reports whether the node has a process, frozen or not.
func (n *Node) Running() bool {
	p := n.process.Load()
	return p != nil && p.Running()
}

// PID is the process id of a node that has been started.
func (n *Node) PID() int { return n.process.Load().cmd.Process.Pid }

// Kill sends SIGKILL and waits for the process to end.
func (n *Node) Kill() {
	if p := n.process.Load(); p != nil {
		p.Kill()
	}
}

// Stop sends SIGTERM and returns an error unless the node exits with status 0.
func (n *Node) Stop() error {
	n.signal(syscall.SIGTERM)
	return n.Wait()
}

// Wait waits for the node to exit, and returns an error unless its status is 0.
func (n *Node) Wait() error {
	p := n.process.Load()
	if p == nil {
		return fmt.Errorf("%s was never started", n.Name())
	}
	if err := p.Wait(patience); err != nil {
		return n.explain(err)
	}
	return nil
}

// Freeze stops the process with SIGSTOP.
func (n *Node) Freeze() { n.signal(syscall.SIGSTOP) }

// Thaw lets a frozen process continue.
func (n *Node) Thaw() { n.signal(syscall.SIGCONT) }

func (n *Node) signal(signal syscall.Signal) {
	if p := n.process.Load(); p != nil {
		p.Signal(signal)
	}
}

// Ready asks once whether the node can serve clients.
func (n *Node) Ready() bool { return n.probe("/ready") == nil }

// AwaitReady waits until the node can serve clients.
func (n *Node) AwaitReady() error { return n.await("/ready") }

// AwaitReplicas waits until all the node's replicas are voting members that have caught up.
func (n *Node) AwaitReplicas() error { return n.await("/ready?replicas=1") }

func (n *Node) await(path string) error {
	deadline := time.Now().Add(patience)
	for {
		err := n.probe(path)
		switch {
		case err == nil:
			return nil
		case !n.Running():
			return n.explain(errors.New("exited before it was ready"))
		case time.Now().After(deadline):
			return n.explain(fmt.Errorf("not ready after %s: %w", patience, err))
		}
		time.Sleep(probePause)
	}
}

func (n *Node) probe(path string) error {
	client := http.Client{Timeout: probeTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return n.Dial(network, address)
		},
	}}
	response, err := client.Get("http://" + n.Address(HTTP) + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("GET %s: %s: %s", path, response.Status, strings.TrimSpace(string(reason)))
	}
	return nil
}

// Log returns all that the node has printed, in all its runs.
func (n *Node) Log() string {
	output, _ := os.ReadFile(n.logPath()) // A node that never ran has printed nothing.
	return string(output)
}

func (n *Node) logPath() string { return filepath.Join(n.cluster.dir, n.Name()+".log") }

func (n *Node) explain(err error) error {
	lines := strings.Split(strings.TrimSpace(n.Log()), "\n")
	lines = lines[max(0, len(lines)-tailLines):]
	return fmt.Errorf("%s: %w; its output ends:\n%s", n.Name(), err, strings.Join(lines, "\n"))
}
