package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/node"
)

const (
	devNodes        = 3
	defaultBasePort = 5672
	// The distances of the other ports from a node's AMQP port. The first two are RabbitMQ's.
	httpOffset    = 10000
	metricsOffset = 10020
	rpcOffset     = 10030
	gossipOffset  = 10040
)

// devProtocols are at RabbitMQ's ports, or with another base port at these distances from it. Those of
// the WebSockets have no room for three nodes.
var devProtocols = []struct {
	flag         string
	port, offset int
}{{"stream", 5552, 10003}, {"mqtt", 1883, 10006}, {"stomp", 61613, 10009}, {"web-mqtt", 0, 10012}, {"web-stomp", 0, 10015}}

type devCommand struct {
	Data     string `env:"TREFOIL_DATA" default:"trefoil-data/dev" placeholder:"DIR" help:"Holds each node's data directory (${default})."`
	BasePort int    `env:"TREFOIL_BASE_PORT" default:"5672" placeholder:"N" help:"AMQP is on N to N+2, HTTP from N+10000, metrics from N+10020 (${default})."`

	nodeOptions
}

func (devCommand) Help() string {
	return `The nodes listen on loopback and keep their data between runs. Ctrl-C stops them.

Examples:

	trefoil dev
	trefoil dev --base-port 6672 --data /tmp/second`
}

func (c *devCommand) Run(ctx context.Context) error {
	if highest := math.MaxUint16 - gossipOffset - devNodes + 1; c.BasePort < 1 || c.BasePort > highest {
		return fmt.Errorf("--base-port is %d: choose between 1 and %d", c.BasePort, highest)
	}
	outliveTerminal()
	log := logging.NewQueue(os.Stderr)
	defer log.Close()
	config, err := c.config(log)
	if err != nil {
		return err
	}
	// Nodes that stop together would warn of each other's absence.
	level := new(slog.LevelVar)
	level.Set(c.LogLevel)
	defer context.AfterFunc(ctx, func() { level.Set(slog.LevelError) })()
	config.Logger, config.Expect, config.Secret = newLogger(log, level, c.LogFormat), devNodes, rand.Text()
	for i := range devNodes {
		config.Join = append(config.Join, c.addresses(i).Gossip)
	}
	var nodes []*node.Node
	for i := range devNodes {
		n, err := node.Start(c.specialise(config, i))
		if err != nil {
			_ = node.CloseAll(nodes...) // They have served nobody.
			return withBasePort(err)
		}
		nodes = append(nodes, n)
	}
	return runUntilStopped(ctx, func() { c.announce(nodes) }, nodes...)
}

func (c *devCommand) specialise(config node.Config, i int) node.Config {
	config.Name = fmt.Sprint("node", i+1)
	config.Data, config.Listen = filepath.Join(c.Data, config.Name), c.addresses(i)
	config.Protocols = node.Protocols{Listen: map[string]string{}, Optional: true}
	for _, p := range devProtocols {
		if c.BasePort != defaultBasePort || p.port == 0 {
			p.port = c.BasePort + p.offset
		}
		config.Protocols.Listen[p.flag] = fmt.Sprint("127.0.0.1:", p.port+i)
	}
	config.Logger = config.Logger.With(slog.String("node", config.Name))
	return config
}

func (c *devCommand) addresses(i int) node.Addresses {
	at := func(offset int) string { return fmt.Sprint("127.0.0.1:", c.BasePort+offset+i) }
	return node.Addresses{AMQP: at(0), HTTP: at(httpOffset), Metrics: at(metricsOffset), RPC: at(rpcOffset), Gossip: at(gossipOffset)}
}

// withBasePort rewrites a remedy that names one of serve's address flags, which dev does not have.
func withBasePort(err error) error {
	const ours = "--base-port"
	return errors.New(strings.NewReplacer("--amqp", ours, "--http", ours, "--metrics", ours, "--rpc", ours, "--gossip", ours).Replace(err.Error()))
}

func (c *devCommand) announce(nodes []*node.Node) {
	var text strings.Builder
	text.WriteString("\nThe cluster is ready. Connect to any node:\n\n")
	for _, n := range nodes {
		fmt.Fprintf(&text, "  %s  amqp://guest:guest@%s/  http://%s/\n", n.Name(), n.Addresses().AMQP, n.Addresses().HTTP)
	}
	text.WriteString("\nOther protocols:\n\n")
	for _, p := range devProtocols {
		fmt.Fprintf(&text, "  %-9s", p.flag)
		for _, n := range nodes {
			fmt.Fprint(&text, "  ", cmp.Or(n.Address(p.flag), "(port taken)"))
		}
		text.WriteString("\n")
	}
	fmt.Fprintf(&text, "\nIts data is kept in %s. Ctrl-C stops it.\n", c.Data)
	fmt.Fprint(os.Stdout, text.String())
}
