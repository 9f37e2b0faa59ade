package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/trefoil-mq/trefoil/cmd/internal/ctl"
	"github.com/trefoil-mq/trefoil/node"
)

type commands struct {
	Dev        devCommand        `cmd:"" set:"level=warn" group:"Run" help:"Run a three-node cluster on this machine."`
	Serve      serveCommand      `cmd:"" group:"Run" help:"Run one node."`
	Bench      benchCommand      `cmd:"" group:"Run" help:"Measure the throughput and latency of any AMQP 0-9-1 broker."`
	Secret     secretCommand     `cmd:"" group:"Run" help:"Make a cluster secret."`
	Completion completionCommand `cmd:"" group:"Run" help:"Print what a shell needs to complete commands and flags."`
	Version    versionCommand    `cmd:"" group:"Run" help:"Show the version."`

	adminCommands

	Ready      readyCommand      `cmd:"" group:"Maintain" help:"Ask whether a node can serve clients."`
	Drain      drainCommand      `cmd:"" group:"Maintain" help:"Move leadership off a node before maintenance."`
	Resume     resumeCommand     `cmd:"" group:"Maintain" help:"Put a drained node back to work."`
	Remove     removeCommand     `cmd:"" group:"Maintain" help:"Take a node out of the cluster for good."`
	Reset      resetCommand      `cmd:"" group:"Maintain" help:"Empty the data directory of a node that was removed."`
	Backup     backupCommand     `cmd:"" group:"Maintain" help:"Write the definitions and messages of a running cluster to a file."`
	Restore    restoreCommand    `cmd:"" group:"Maintain" help:"Fill a cluster from a backup, or check one."`
	AcceptLoss acceptLossCommand `cmd:"" group:"Maintain" help:"Let queues go on that may lack confirmed messages."`
	Recover    recoverCommand    `cmd:"" group:"Maintain" help:"Rebuild the cluster from one node after most are lost for good."`
}

// lastWordsTime is how long a failed command waits for a reader of standard error that has stalled.
const lastWordsTime = 5 * time.Second

// Main runs the command that the process was started with, and exits if it fails.
func Main() {
	if slices.Contains(ctl.Tools, filepath.Base(os.Args[0])) {
		os.Exit(asRabbitMQTool(os.Args[1:]))
	}
	parser := newParser()
	kongplete.Complete(parser)
	parser.FatalIfErrorf(checkEnvironment(parser.Model))
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	parser.FatalIfErrorf(err)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	command.BindTo(ctx, (*context.Context)(nil))
	if err := command.Run(); err != nil {
		time.AfterFunc(lastWordsTime, func() { os.Exit(1) })
		parser.FatalIfErrorf(err)
	}
}

func newParser() *kong.Kong {
	return kong.Must(&commands{},
		kong.Name("trefoil"),
		kong.Description("Trefoil is a clustered message broker for RabbitMQ's clients. `trefoil dev` starts a cluster to try."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true, WrapUpperBound: 120}),
		kong.KindMapper(reflect.String, kong.MapperFunc(keepBytes)),
	)
}

// keepBytes reads a string argument. Kong's own reader replaces bytes that are not UTF-8.
func keepBytes(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	target.SetString(token.String())
	return err
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Printf("trefoil %s (%s, %s/%s)\n", node.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
