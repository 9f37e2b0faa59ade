package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/trefoil-mq/trefoil/cmd/internal/ctl"
)

// asRabbitMQTool runs a command of rabbitmqctl or a sibling, and returns the exit status.
func asRabbitMQTool(args []string) int {
	const usage = 64
	var r remote
	err := checkEnvironment(newParser().Model)
	if err == nil {
		_, err = kong.Must(&r).Parse(nil) // It has only the variables to go by.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		return usage
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return ctl.Main(ctx, args, ctl.Shell{
		Call: r.call, CallAs: r.callAs, Path: apiPath, Operate: r.operateQuietly, Allow: r.allowDeed, Password: readPassword,
		Input: func(ctx context.Context) ([]byte, error) { return readInput(ctx, "the definitions") },
		Out:   os.Stdout, Err: os.Stderr,
	})
}

// callAs takes an empty name for no login.
func (r *remote) callAs(ctx context.Context, user, password, path string) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	bare := r.endpoint
	if user == "" {
		_, err := bare.send(ctx, http.MethodGet, path, nil, nil)
		return err
	}
	address, err := url.Parse(baseURL(r.addresses()[0]))
	if err != nil {
		return errNoAddress
	}
	address.User = nil // A login in the address would outrank the one to try.
	bare.Node = address.String()
	_, err = bare.send(ctx, http.MethodGet, path, nil, url.UserPassword(user, password))
	return err
}

// operateQuietly drains as RabbitMQ does, whose maintenance mode ends with a restart.
func (r *remote) operateQuietly(ctx context.Context, verb, node string) error {
	return (&member{node, *r}).complete(ctx, verb, switches{"until-restart": verb == "drain"})
}

func (r *remote) allowDeed(ctx context.Context, deed, vhost string, queue ...string) error {
	measure := holdings.all
	if deed == "Purging" {
		measure = holdings.purgeable
	}
	return guard{}.allow(ctx, deed+" it", r.counter(ctx, measure, vhost, queue...))
}
