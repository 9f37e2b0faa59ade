package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/alecthomas/kong"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/cmd/internal/gctune"
	"github.com/trefoil-mq/trefoil/cmd/internal/rabbitconf"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/node"
)

type serveCommand struct {
	Name   string   `env:"TREFOIL_NAME" placeholder:"NAME" help:"Name of this node, unique in its cluster. By default the name in the data directory, or else the host's."`
	Data   string   `env:"TREFOIL_DATA" default:"trefoil-data/node" placeholder:"DIR" help:"Data directory (${default})."`
	Config []string `env:"TREFOIL_CONFIG" placeholder:"PATH" help:"A rabbitmq.conf, or a folder such as conf.d. Its keys outrank variables, and flags outrank its keys."`

	AMQP    string `group:"Addresses" env:"TREFOIL_AMQP" default:"127.0.0.1:5672" placeholder:"ADDR" help:"For AMQP clients, or off (${default})."`
	HTTP    string `group:"Addresses" env:"TREFOIL_HTTP" default:"127.0.0.1:15672" placeholder:"ADDR" help:"For the management API and /ready, or off (${default})."`
	Metrics string `group:"Addresses" env:"TREFOIL_METRICS" default:"127.0.0.1:15692" placeholder:"ADDR" help:"For Prometheus, or off (${default})."`
	RPC     string `group:"Addresses" env:"TREFOIL_RPC" default:"127.0.0.1:25672" placeholder:"ADDR" help:"For other nodes' gRPC (${default})."`
	Gossip  string `group:"Addresses" env:"TREFOIL_GOSSIP" default:"127.0.0.1:25673" placeholder:"ADDR" help:"For other nodes' gossip, TCP and UDP (${default})."`

	Join            []string `group:"Cluster" env:"TREFOIL_JOIN" placeholder:"ADDR" help:"Gossip addresses of the cluster's nodes, which may include this one."`
	Expect          int      `group:"Cluster" env:"TREFOIL_EXPECT" placeholder:"N" help:"Found a new cluster when exactly N nodes agree to. Without it, --join only joins."`
	Advertise       string   `group:"Cluster" env:"TREFOIL_ADVERTISE" placeholder:"HOST" help:"Host that other nodes dial, if it is not the one listened on."`
	Zone            string   `group:"Cluster" env:"TREFOIL_ZONE" placeholder:"NAME" help:"Zone or rack that this node is in. Replicas are spread over zones."`
	SecretFile      string   `group:"Cluster" env:"TREFOIL_SECRET_FILE" placeholder:"FILE" help:"File that holds the cluster secret, in place of TREFOIL_SECRET."`
	OtherSecretFile string   `group:"Cluster" env:"TREFOIL_OTHER_SECRET_FILE" placeholder:"FILE" help:"File with a second secret to accept during a rotation, in place of TREFOIL_OTHER_SECRET."`
	HoldFormat      bool     `group:"Cluster" env:"TREFOIL_HOLD_FORMAT" help:"Keep the cluster at its format level, so that nodes can go back to the previous release."`

	protocolOptions
	nodeOptions
	securityOptions
	loginOptions
}

// nodeOptions are the flags that serve and dev share.
type nodeOptions struct {
	MaxMessageSize  size          `group:"Limits" env:"TREFOIL_MAX_MESSAGE_SIZE" default:"16MiB" placeholder:"SIZE" help:"Largest message body (${default})."`
	ConsumerTimeout time.Duration `group:"Limits" env:"TREFOIL_CONSUMER_TIMEOUT" default:"30m" placeholder:"TIME" help:"Cancel a consumer that holds a delivery for longer; 0 is never (${default})."`
	MemoryLimit     limit         `group:"Limits" env:"TREFOIL_MEMORY_LIMIT" placeholder:"SIZE" help:"Block publishers above this much memory, or this share of the machine's or container's (0.6)."`
	DiskFreeLimit   limit         `group:"Limits" env:"TREFOIL_DISK_FREE_LIMIT" default:"512MiB" placeholder:"SIZE" help:"Block publishers below this much free disk, or this multiple of the memory (${default})."`

	LogLevel  slog.Level `env:"TREFOIL_LOG_LEVEL" default:"${level=info}" placeholder:"LEVEL" help:"One of debug, info, warn and error (${default})."`
	LogFormat string     `env:"TREFOIL_LOG_FORMAT" enum:"text,json" default:"text" placeholder:"FORMAT" help:"One of text and json (${default})."`
}

func (serveCommand) Help() string {
	return `With no flags this is a complete broker on loopback. To reach other machines, give every node the same TREFOIL_SECRET, any text of 16 characters or more.

Examples:

	trefoil serve
	TREFOIL_SECRET=... trefoil serve --data /var/lib/trefoil --amqp :5672 \
	    --rpc :25672 --gossip :25673 --join a:25673,b:25673,c:25673 --expect 3`
}

func (o nodeOptions) config(log *logging.Queue) (node.Config, error) {
	switch {
	case o.MaxMessageSize == 0 || o.MaxMessageSize > broker.HighestMaxMessageSize:
		return node.Config{}, errors.New("--max-message-size is out of range: choose between 1 byte and 512MiB")
	case o.MemoryLimit.Share > 1:
		return node.Config{}, errors.New("--memory-limit is more than all of the memory: give a share such as 0.6, or a size such as 1.5GB")
	case o.DiskFreeLimit == limit{}:
		return node.Config{}, errors.New("--disk-free-limit is 0: leave the log some room, such as 64MiB")
	case o.ConsumerTimeout < 0:
		return node.Config{}, errors.New("--consumer-timeout is negative: give a time such as 30m, or 0 for none")
	}
	return node.Config{
		MaxMessageSize: int(o.MaxMessageSize), ConsumerTimeout: o.ConsumerTimeout,
		MemoryLimit: alarm.Limit(o.MemoryLimit), DiskFreeLimit: alarm.Limit(o.DiskFreeLimit),
		Version: node.Version(), Now: wallClock(), Profiles: profiles(),
		Logger: newLogger(log, o.LogLevel, o.LogFormat), DroppedLogLines: log.Dropped,
	}, nil
}

func newLogger(log *logging.Queue, level slog.Leveler, format string) *slog.Logger {
	if format == "json" {
		log.SpeakJSON()
		return slog.New(slog.NewJSONHandler(log, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: level}))
}

// unlessOff gives the empty address for a listener that is not wanted.
func unlessOff(address string) string {
	if strings.EqualFold(strings.TrimSpace(address), rabbitconf.Off) {
		return ""
	}
	return address
}

func (c *serveCommand) configure(command *kong.Context, log *logging.Queue) (config node.Config, err error) {
	file, err := applyConfig(command, c.Config)
	if err != nil {
		return config, err
	}
	if config, err = c.config(log); err != nil {
		return config, err
	}
	if len(file.Ignored) > 0 {
		config.Logger.Warn("these keys of --config have no counterpart, and are ignored", "keys", strings.Join(file.Ignored, ", "))
	}
	config.Name, config.Data, config.Advertise, config.Expect = c.Name, c.Data, c.Advertise, c.Expect
	config.HoldFormat, config.Zone = c.HoldFormat, strings.TrimSpace(c.Zone)
	config.Join = listed(c.Join)
	if config.Protocols, err = c.protocols(); err != nil {
		return config, err
	}
	config.Listen = node.Addresses{AMQP: unlessOff(c.AMQP), HTTP: unlessOff(c.HTTP), Metrics: unlessOff(c.Metrics), RPC: c.RPC, Gossip: c.Gossip}
	for flag, address := range map[string]string{"--amqp": c.AMQP, "--http": c.HTTP, "--metrics": c.Metrics} {
		if address == "" {
			return config, fmt.Errorf("%s is empty: give it a HOST:PORT, or off", flag)
		}
	}
	if file.ProxyProtocol != "" && c.ProxyFrom == nil {
		return config, fmt.Errorf("--config: %s: any client could then claim any address: list the proxies with --proxy-from", file.ProxyProtocol)
	}
	return config, cmp.Or(c.readSecrets(&config), c.apply(&config, file.DefaultPass), c.applyLogins(&config, file.OAuthClientSecret))
}

func (c *serveCommand) readSecrets(config *node.Config) (err error) {
	if config.Secret, err = readSecret(secretVariable, "--secret-file", c.SecretFile); err != nil {
		return err
	}
	other, err := readSecret(otherSecretVariable, "--other-secret-file", c.OtherSecretFile)
	if err != nil || other == "" || other == config.Secret {
		return err
	}
	config.OtherSecrets = []string{other}
	return about("the other secret", secret.Check(other, c.RPC))
}

func (c *serveCommand) Run(ctx context.Context, command *kong.Context) error {
	outliveTerminal()
	log := logging.NewQueue(os.Stderr)
	defer log.Close()
	config, err := c.configure(command, log)
	if err != nil {
		return err
	}
	for {
		switch err := serveOnce(ctx, config); {
		case errors.Is(err, cluster.ErrRemoved): // That was meant, so a supervisor should not start it again.
			config.Logger.Warn(err.Error())
			return nil
		case !errors.Is(err, cluster.ErrChangesCluster):
			if err != nil && c.LogFormat == "json" {
				config.Logger.Error("the node has stopped", "error", err) // The last line is plain text.
			}
			return err
		}
	}
}

func serveOnce(ctx context.Context, config node.Config) error {
	n, err := node.Start(config)
	if err != nil {
		return err
	}
	logger, at := config.Logger, n.Addresses()
	logger.Info("started", "name", n.Name(), "version", config.Version, "data", config.Data,
		"amqp", at.AMQP, "http", at.HTTP, "metrics", at.Metrics, "rpc", at.RPC, "gossip", at.Gossip)
	if err := runUntilStopped(ctx, func() { logger.Info("ready for clients") }, n); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}

// runUntilStopped calls ready once all nodes are, and closes them when ctx ends or one fails.
func runUntilStopped(ctx context.Context, ready func(), nodes ...*node.Node) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, len(nodes))
	var watchers sync.WaitGroup
	watchers.Go(func() { gctune.Run(ctx) })
	watchers.Go(func() { rereadOnHangUp(ctx, nodes) })
	for i, n := range nodes {
		watchers.Go(func() {
			select {
			case errs[i] = <-n.Failures():
				cancel()
			case <-ctx.Done():
			}
		})
	}
	for _, n := range nodes {
		_ = n.AwaitReady(ctx) // It fails only when we are about to stop.
	}
	if ctx.Err() == nil {
		ready()
	}
	watchers.Wait()
	closeErr := node.CloseAll(nodes...)
	if failure := errors.Join(errs...); failure != nil {
		return failure // What went wrong in closing follows from it.
	}
	return closeErr
}

// profiles is here because importing net/http/pprof adds to http.DefaultServeMux, which a program that
// embeds the broker may serve to anyone.
func profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	mux.HandleFunc("/", pprof.Index)
	return mux
}
