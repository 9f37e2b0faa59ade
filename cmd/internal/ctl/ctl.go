package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// Tools are the names under which the binary is this package. Each takes all the commands.
var Tools = []string{"rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-queues", "rabbitmq-upgrade", "rabbitmq-plugins"}

// Shell is what the commands work with.
type Shell struct {
	// Call makes a request with the operator's login, and CallAs with another. An answer that is no
	// success comes as a Refusal.
	Call   func(ctx context.Context, method, path string, body []byte) ([]byte, error)
	CallAs func(ctx context.Context, user, password, path string) error
	// Path joins names into a path below /api.
	Path func(names ...string) string
	// Operate repeats a drain, a resume or a removal until it is done.
	Operate func(ctx context.Context, verb, node string) error
	// Input reads standard input, and Password one line of it.
	Input    func(ctx context.Context) ([]byte, error)
	Password func(ctx context.Context) (string, error)
	// Allow asks a person before a deed destroys the messages of a queue, or without one of a vhost.
	Allow func(ctx context.Context, deed, vhost string, queue ...string) error

	Out, Err io.Writer
}

// options may stand anywhere on the command line.
type options struct {
	Words []string `arg:"" optional:""`

	Node           string `short:"n"`
	Vhost          string `short:"p" default:"/"`
	Timeout        string `short:"t"`
	Formatter      string `default:"table"`
	Quiet          bool   `short:"q"`
	Silent         bool   `short:"s"`
	NoTableHeaders bool
	Yes            bool `short:"y"`
	Help           bool `short:"?"`

	Description, Tags, DefaultQueueType *string
	Priority                            int64
	ApplyTo                             string `default:"all"`
	User                                string
	Global, IfEmpty, IfUnused           bool
	PreHashedPassword                   bool
	Minimal                             bool `short:"m"`

	// These choose among things of which there is one here.
	Longnames                            bool `short:"l"`
	Enabled                              bool `short:"E"`
	ImplicitlyEnabled                    bool `short:"e"`
	Online, Offline, TableHeaders, Force bool
	Format, ErlangCookie, Unit, Address  string
	VhostPattern, QueuePattern           string
}

// RabbitMQ's exit statuses.
const (
	usage       = 64
	badData     = 65
	noUser      = 67
	unavailable = 69
	software    = 70
	timedOut    = 75
)

// failure is an error with its exit status.
type failure struct {
	status int
	text   string
}

func (f *failure) Error() string { return f.text }

func fail(status int, format string, args ...any) error {
	return &failure{status, fmt.Sprintf(format, args...)}
}

// run is one command that is being carried out.
type run struct {
	Shell
	options
	ctx  context.Context
	args []string
	node string // the member that it is for, once that is known
}

// Main carries out a command, and returns the exit status.
func Main(ctx context.Context, args []string, shell Shell) int {
	r := &run{Shell: shell, ctx: ctx}
	err := r.dispatch(args)
	if err == nil {
		return 0
	}
	fmt.Fprintf(shell.Err, "Error:\n%s\n", escape(err.Error()))
	if f, ok := errors.AsType[*failure](err); ok {
		return f.status
	}
	return unavailable
}

func (r *run) dispatch(args []string) error {
	parser := kong.Must(&r.options, kong.NoDefaultHelp(), kong.WithHyphenPrefixedParameters(true))
	if _, err := parser.Parse(optionsFirst(parser.Model.Flags, args)); err != nil {
		return fail(usage, "%v", err)
	}
	if len(r.Words) == 0 || r.Words[0] == "help" || r.Help {
		return r.help()
	}
	c, known := commands[r.Words[0]]
	switch r.args = r.Words[1:]; {
	case !known && instead[r.Words[0]] != "":
		return fail(usage, "Command '%s' does not apply to Trefoil: %s.", r.Words[0], instead[r.Words[0]])
	case !known:
		return fail(usage, "Command '%s' not found. This is Trefoil: `help` lists what it takes.", r.Words[0])
	case !c.takes(len(r.args)):
		return fail(usage, "Wrong number of arguments. Usage: %s %s", r.Words[0], c.arguments)
	case !slices.Contains([]string{"table", "json", "csv", "pretty_table"}, r.Formatter):
		return fail(usage, "--formatter is %q, expected table, json or csv.", r.Formatter)
	}
	if seconds, err := strconv.ParseFloat(r.Timeout, 64); err == nil && seconds > 0 {
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(r.ctx, time.Duration(seconds*float64(time.Second)))
		defer cancel()
	}
	if err := r.checkNode(); err != nil {
		return err
	}
	return c.run(r)
}

// optionsFirst gathers the words at the end, since kong takes only one run of them.
func optionsFirst(flags []*kong.Flag, args []string) (sorted []string) {
	words := []string{"--"}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return slices.Concat(sorted, words, args[i+1:])
		case len(arg) < 2 || arg[0] != '-':
			words = append(words, arg)
		case i+1 < len(args) && slices.ContainsFunc(flags, func(f *kong.Flag) bool { return !f.IsBool() && (arg == "--"+f.Name || arg == "-"+string(f.Short)) }):
			sorted, i = append(sorted, arg, args[i+1]), i+1
		default:
			sorted = append(sorted, arg)
		}
	}
	return append(sorted, words...)
}

func (r *run) help() error {
	fmt.Fprintln(r.Out, "Trefoil takes these commands of RabbitMQ's tools. It finds the node by TREFOIL_NODE, and logs in as `trefoil` does.")
	fmt.Fprintln(r.Out)
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		fmt.Fprintln(r.Out, strings.TrimRight("  "+name+" "+commands[name].arguments, " "))
	}
	return nil
}

// banner says what is about to happen, unless the output is for a program.
func (r *run) banner(format string, args ...any) {
	if !r.Quiet && !r.Silent && r.Formatter != "json" && r.Formatter != "csv" {
		fmt.Fprintln(r.Out, escape(fmt.Sprintf(format, args...)))
	}
}

// succeed ends a command that has nothing to list.
func (r *run) succeed(err error, lines ...string) error {
	switch {
	case err != nil:
		return err
	case r.Formatter == "json":
		return r.printJSON(object{"result": "ok"})
	case r.Silent:
		return nil
	}
	for _, line := range lines {
		fmt.Fprintln(r.Out, escape(line))
	}
	return nil
}

// Refusal is an answer of the API that is no success.
type Refusal interface {
	error
	Status() int
	Reason() string // in the API's own words
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[Refusal](err); ok {
		return refused.Status()
	}
	return 0
}

func reasonOf(err error) string {
	if refused, ok := errors.AsType[Refusal](err); ok {
		return refused.Reason()
	}
	return ""
}

// orMissing replaces the API's "Not Found" with RabbitMQ's words.
func orMissing(err, missing error) error {
	if statusOf(err) == http.StatusNotFound {
		return missing
	}
	return err
}

// await repeats a check until it passes, or the time is up.
func (r *run) await(byDefault time.Duration, check func() error) error {
	if _, bounded := r.ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(r.ctx, byDefault)
		defer cancel()
	}
	for last := error(nil); ; {
		err := check()
		if err == nil || statusOf(err) == http.StatusUnauthorized {
			return err
		}
		if r.ctx.Err() != nil {
			return fail(timedOut, "The time is up: %v", cmp.Or(last, err))
		}
		last = err
		select {
		case <-time.After(250 * time.Millisecond):
		case <-r.ctx.Done():
		}
	}
}
