package netlab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// ErrUnavailable means that this machine or user cannot make a Lab.
var ErrUnavailable = errors.New("network faults need root on Linux, with ip (iproute2) and nft (nftables)")

// A Lab is a network of nodes. It is a testbed.Network.
type Lab struct {
	hub   *os.File
	nodes []*os.File
}

// A Loss drops a share of the packets from one node to another.
type Loss struct {
	From, To int
	Percent  int
}

// New makes a network on which every node reaches every other.
func New(nodes int) (_ *Lab, err error) {
	for _, tool := range []string{"ip", "nft"} {
		if _, err := exec.LookPath(tool); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
	l := &Lab{}
	if l.hub, err = newNamespace(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	err = run(l.hub, "link add name hub type bridge\nlink set dev hub up", "ip", "-batch", "-")
	for err == nil && len(l.nodes) < nodes {
		err = l.addNode()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Lab) addNode() error {
	namespace, err := newNamespace()
	if err != nil {
		return err
	}
	node := len(l.nodes)
	l.nodes = append(l.nodes, namespace)
	plug := fmt.Sprintf("link add name port%[1]d type veth peer name eth0 netns /proc/%[2]d/fd/%[3]d\n"+
		"link set dev port%[1]d master hub up", node, os.Getpid(), namespace.Fd())
	if err := run(l.hub, plug, "ip", "-batch", "-"); err != nil {
		return err
	}
	configure := fmt.Sprintf("address add %s/24 dev eth0\nlink set dev eth0 up\nlink set dev lo up", l.Host(node))
	return run(namespace, configure, "ip", "-batch", "-")
}

// Host returns a node's address.
func (l *Lab) Host(node int) string { return fmt.Sprintf("10.77.0.%d", node+1) }

// Do runs f so that the sockets and processes that it makes are in the node's namespace.
func (l *Lab) Do(node int, f func() error) error { return inside(l.nodes[node], f) }

// Drop replaces the losses in force; with none it heals the network. Packets are dropped as they
// arrive, because a sender would learn at once of a drop on its own side.
func (l *Lab) Drop(losses ...Loss) error {
	for node, namespace := range l.nodes {
		script := "flush ruleset\ntable ip chaos {\nchain input {\ntype filter hook input priority 0\n"
		for _, loss := range losses {
			if loss.To == node {
				script += fmt.Sprintf("ip saddr %s numgen random mod 100 <= %d drop\n", l.Host(loss.From), loss.Percent-1)
			}
		}
		if err := run(namespace, script+"}\n}", "nft", "-f", "-"); err != nil {
			return err
		}
	}
	return nil
}

// Between lists the losses in both directions between a node and each of the others.
func Between(percent, node int, others ...int) (losses []Loss) {
	for _, other := range others {
		losses = append(losses, Loss{node, other, percent}, Loss{other, node, percent})
	}
	return losses
}

// Close lets go of the namespaces.
func (l *Lab) Close() {
	for _, namespace := range append(l.nodes, l.hub) {
		namespace.Close()
	}
}

func run(namespace *os.File, script, tool string, args ...string) error {
	return inside(namespace, func() error {
		cmd := exec.Command(tool, args...)
		cmd.Stdin = strings.NewReader(script + "\n")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", tool, err, output)
		}
		return nil
	})
}
