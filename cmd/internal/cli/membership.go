package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"
)

// progressInterval separates the questions about a drain or removal.
const progressInterval = 250 * time.Millisecond

type member struct {
	Name string `arg:"" help:"Name of the node."`
	remote
}

type drainCommand struct {
	member
	Force bool `help:"Drain the node even if stopping it would leave some queues without a majority."`
}

func (drainCommand) Help() string {
	return `The node keeps its replicas and its clients, but leads nothing and answers /ready with 503, even after a restart, until it is resumed. The command returns once the node can be stopped without a pause for anyone else. It waits for replicas that are still being filled, and refuses if the nodes that would have to go on are down.

Example:

	trefoil drain node2 && ssh node2 systemctl restart trefoil && trefoil resume node2`
}

func (c *drainCommand) Run(ctx context.Context) error {
	return c.operate(ctx, "drain", c.Force, "drained")
}

type resumeCommand struct{ member }

func (resumeCommand) Help() string {
	return "It also calls off a removal that is under way.\n\nExample:\n\n\ttrefoil resume node2"
}

func (c *resumeCommand) Run(ctx context.Context) error {
	return c.operate(ctx, "resume", false, "resumed")
}

type removeCommand struct {
	member
	Force bool `help:"Remove a node that is down even if it may have the only copy of confirmed messages."`
}

func (removeCommand) Help() string {
	return `A running node first hands over its replicas, and then stops. The replicas of a node that is down are copied from the other nodes. --node must be a node that stays.

Example:

	trefoil remove node3 --node node1:15672`
}

func (c *removeCommand) Run(ctx context.Context) error {
	return c.operate(ctx, "remove", c.Force, "removed")
}

// operate repeats a request until nothing is pending, and shows each change in what is.
func (m *member) operate(ctx context.Context, verb string, force bool, outcome string) error {
	path := apiPath("nodes", m.Name, verb)
	if force {
		path += "?force"
	}
	for shown := ""; ; {
		pending, err := m.step(ctx, path)
		if verb == "remove" && shown != "" && isNotFound(err) {
			break
		}
		if err != nil {
			return err
		}
		if pending == "" {
			break
		}
		if pending != shown {
			shown = pending
			fmt.Fprintln(os.Stderr, printable(m.Name+": "+pending))
		}
		select {
		case <-time.After(progressInterval):
		case <-ctx.Done():
			return fmt.Errorf("interrupted, but the cluster goes on: `trefoil resume` on node %q calls it off", m.Name)
		}
	}
	_, err := fmt.Printf("Node %q is %s.\n", m.Name, outcome)
	return err
}

func (m *member) step(ctx context.Context, path string) (pending string, err error) {
	body, err := m.call(ctx, http.MethodPut, path, nil)
	if err != nil {
		return "", err
	}
	answer, err := decode[struct{ Pending string }](body)
	return answer.Pending, err
}
