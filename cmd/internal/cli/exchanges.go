package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"github.com/trefoil-mq/trefoil/internal/text"
)

type exchangeCommands struct {
	List    exchangesList    `cmd:"" default:"withargs" help:"List exchanges."`
	Declare exchangesDeclare `cmd:"" help:"Declare a durable exchange."`
	Delete  exchangesDelete  `cmd:"" help:"Delete an exchange and its bindings."`
}

func (exchangeCommands) Help() string {
	return "The default exchange is shown as \"\".\n\nExamples:\n\n\ttrefoil exchanges --vhost shop\n\ttrefoil exchanges declare orders --type topic"
}

type exchangesList struct{ listing }

func (c *exchangesList) Run(ctx context.Context) error {
	return c.list(ctx, "exchanges", vhostColumn, nameColumn, column{"TYPE", "type"}, column{"DURABLE", "durable"},
		column{"INTERNAL", "internal"}, column{"POLICY", "policy"}, argumentsColumn,
		column{"IN/S", "message_stats.publish_in_details.rate"}, column{"OUT/S", "message_stats.publish_out_details.rate"})
}

type exchangesDeclare struct {
	Name      string     `arg:"" help:"Name of the exchange."`
	Type      string     `default:"direct" placeholder:"TYPE" help:"Such as direct, topic, fanout or headers (${default})."`
	Internal  bool       `help:"Take messages only from other exchanges."`
	Arguments jsonObject `default:"{}" placeholder:"JSON" help:"The exchange's arguments."`
	inVhost
}

func (c *exchangesDeclare) Run(ctx context.Context) error {
	return c.put(ctx, c.named("exchange", c.Name), apiPath("exchanges", c.Vhost, exchangeInPath(c.Name)),
		object{"type": c.Type, "durable": true, "internal": c.Internal, "arguments": c.Arguments.fields})
}

type exchangesDelete struct {
	Name     string `arg:"" help:"Name of the exchange."`
	IfUnused bool   `help:"Refuse if it has bindings."`
	inVhost
}

func (c *exchangesDelete) Run(ctx context.Context) error {
	return c.delete(ctx, c.named("exchange", c.Name), apiPath("exchanges", c.Vhost, exchangeInPath(c.Name))+fmt.Sprint("?if-unused=", c.IfUnused))
}

func exchangeInPath(name string) string { return cmp.Or(name, "amq.default") }

type bindingCommands struct {
	List   bindingsList   `cmd:"" default:"withargs" help:"List bindings."`
	Add    bindingsAdd    `cmd:"" aliases:"declare" help:"Bind a queue or an exchange to an exchange."`
	Delete bindingsDelete `cmd:"" help:"Delete a binding."`
}

func (bindingCommands) Help() string {
	return "Those of the default exchange have the source \"\".\n\nExamples:\n\n\ttrefoil bindings --vhost shop\n\ttrefoil bindings add orders billing --key 'order.*'"
}

type bindingsList struct{ listing }

func (c *bindingsList) Run(ctx context.Context) error {
	return c.list(ctx, "bindings", vhostColumn, column{"SOURCE", "source"}, column{"DESTINATION", "destination"},
		column{"KIND", "destination_type"}, column{"KEY", "routing_key"}, argumentsColumn)
}

// binding is the arguments of a command on one.
type binding struct {
	Source      string     `arg:"" help:"The exchange."`
	Destination string     `arg:"" help:"The queue."`
	Key         string     `placeholder:"KEY" help:"The binding key."`
	ToExchange  bool       `help:"The destination is an exchange."`
	Arguments   jsonObject `default:"{}" placeholder:"JSON" help:"The binding's arguments."`
	inVhost
}

func (b *binding) path(more ...string) string {
	kind, destination := "q", b.Destination
	if b.ToExchange {
		kind, destination = "e", exchangeInPath(destination)
	}
	return apiPath(append([]string{"bindings", b.Vhost, "e", exchangeInPath(b.Source), kind, destination}, more...)...)
}

func (b *binding) subject() string {
	return fmt.Sprintf("the binding of %q to %q with key %q in vhost %q", b.Destination, b.Source, b.Key, b.Vhost)
}

type (
	bindingsAdd    struct{ binding }
	bindingsDelete struct{ binding }
)

func (c *bindingsAdd) Run(ctx context.Context) error {
	_, err := c.callWith(ctx, http.MethodPost, c.path(), object{"routing_key": text.Name(c.Key), "arguments": c.Arguments.fields})
	return conclude("Saved", c.subject(), err)
}

func (c *bindingsDelete) Run(ctx context.Context) error {
	body, err := c.call(ctx, http.MethodGet, c.path(), nil)
	if err != nil {
		return about(c.subject(), err)
	}
	between, err := decode[[]struct {
		Key       text.Name `json:"routing_key"`
		Arguments object
		InPath    string `json:"properties_key"`
	}](body)
	for _, b := range between {
		if string(b.Key) == c.Key && reflect.DeepEqual(b.Arguments, c.Arguments.fields) {
			return c.delete(ctx, c.subject(), c.path(b.InPath))
		}
	}
	return about(c.subject(), cmp.Or(err, errors.New("there is none with that key and those arguments: see `trefoil bindings`")))
}
