package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// progressInterval separates the questions about a drain or removal.
const progressInterval = 250 * time.Millisecond

type member struct {
	Name string `arg:"" help:"Name of the node."`
	remote
}

type drainCommand struct {
	Name string `arg:"" optional:"" help:"Name of the node. With --until-restart it defaults to the one that is asked."`
	remote
	UntilRestart bool `help:"End the drain when the node starts again."`
	Force        bool `help:"Drain the node even if stopping it would leave some queues without a majority."`
}

func (drainCommand) Help() string {
	return `The node keeps its replicas and its clients, but leads nothing and answers /ready with 503, even after a restart, until it is resumed, unless --until-restart is given. The command returns once the node can be stopped without a pause for anyone else. It waits for replicas that are still being filled, and refuses if the nodes that would have to go on are down.

Example:

	trefoil drain node2 && ssh node2 systemctl restart trefoil && trefoil resume node2`
}

func (c *drainCommand) Run(ctx context.Context) error {
	m := member{c.Name, c.remote}
	if m.Name == "" {
		if !c.UntilRestart {
			return errors.New("name the node to drain")
		}
		status, err := m.status(ctx)
		if err != nil {
			return err
		}
		m.Name = status.Node
	}
	return m.operate(ctx, "drain", switches{"force": c.Force, "until-restart": c.UntilRestart}, "drained")
}

type resumeCommand struct{ member }

func (resumeCommand) Help() string {
	return "It also calls off a removal that is under way.\n\nExample:\n\n\ttrefoil resume node2"
}

func (c *resumeCommand) Run(ctx context.Context) error {
	return c.operate(ctx, "resume", nil, "resumed")
}

type removeCommand struct {
	member
	Force    bool `help:"Remove a node that is down even if it may have the only copy of confirmed messages."`
	AndLater bool `help:"For a name such as mq-3, remove mq-3, mq-4 and so on, the last first, as far as they exist."`
}

func (removeCommand) Help() string {
	return `A running node first hands over its replicas, and then stops. The replicas of a node that is down are copied from the other nodes. --node must be a node that stays.

Example:

	trefoil remove node3 --node node1:15672`
}

func (c *removeCommand) Run(ctx context.Context) error {
	names := []string{c.Name}
	if c.AndLater {
		status, err := c.status(ctx)
		if err == nil {
			names, err = status.nodesFrom(c.Name)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := (&member{name, c.remote}).operate(ctx, "remove", switches{"force": c.Force}, "removed"); err != nil {
			return err
		}
	}
	return nil
}

var numbered = regexp.MustCompile(`^(.*?)(\d{1,9})$`)

// nodesFrom lists the nodes whose names differ from this one only by a number that is no lower, the highest first.
func (s clusterStatus) nodesFrom(name string) (names []string, err error) {
	split := func(name string) (prefix string, number int) {
		parts := numbered.FindStringSubmatch(name)
		if parts == nil {
			return name, -1
		}
		number, _ = strconv.Atoi(parts[2])
		return parts[1], number
	}
	prefix, first := split(name)
	if first < 0 {
		return nil, fmt.Errorf("--and-later needs a name that ends in a number, not %q", name)
	}
	for _, node := range s.Nodes {
		if other, number := split(node.Name); other == prefix && number >= first {
			names = append(names, node.Name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) })
	return names, nil
}

// switches are the parameters of a query that have no value.
type switches map[string]bool

func (m *member) operate(ctx context.Context, verb string, options switches, outcome string) error {
	if err := m.complete(ctx, verb, options); err != nil {
		return err
	}
	_, err := fmt.Printf("Node %q is %s.\n", m.Name, outcome)
	return err
}

// complete repeats a request until nothing is pending, and shows each change in what is.
func (m *member) complete(ctx context.Context, verb string, options switches) error {
	maps.DeleteFunc(options, func(_ string, on bool) bool { return !on })
	path := apiPath("nodes", m.Name, verb) + "?" + strings.Join(slices.Sorted(maps.Keys(options)), "&")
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
	return nil
}

func (m *member) step(ctx context.Context, path string) (pending string, err error) {
	body, err := m.call(ctx, http.MethodPut, path, nil)
	if err != nil {
		return "", err
	}
	answer, err := decode[struct{ Pending string }](body)
	return answer.Pending, err
}
