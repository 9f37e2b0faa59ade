package cli

import (
	"context"
	"fmt"
	"net/http"
)

type queueCommands struct {
	List      queuesList      `cmd:"" default:"withargs" help:"List queues."`
	Show      queuesShow      `cmd:"" help:"Show one queue, with its peaks, publishers, consumers, keys and tenants."`
	Declare   queuesDeclare   `cmd:"" help:"Declare a durable queue."`
	Delete    queuesDelete    `cmd:"" help:"Delete a queue and its messages."`
	Pause     queuesPause     `cmd:"" help:"Stop a queue's deliveries. It goes on taking messages."`
	Resume    queuesResume    `cmd:"" help:"Let a paused queue deliver again."`
	Protect   queuesProtect   `cmd:"" help:"Refuse to delete or purge a queue."`
	Unprotect queuesUnprotect `cmd:"" help:"Lift that protection."`
}

func (queueCommands) Help() string {
	return `Examples:

	trefoil queues
	trefoil queues --vhost shop --json
	trefoil queues --filter 'ready>0' --sort in --watch
	trefoil queues show orders
	trefoil queues declare orders --arguments '{"x-max-length": 100000}'
	trefoil queues delete orders --if-empty`
}

type queuesList struct{ listing }

func (c *queuesList) Run(ctx context.Context) error {
	return c.list(ctx, "queues", vhostColumn, nameColumn, column{"TYPE", "type"}, column{"READY", "messages_ready"},
		column{"UNACKED", "messages_unacknowledged"}, column{"CONSUMERS", "consumers"}, column{"STATE", "state"},
		column{"LEADER", "node"}, column{"POLICY", "policy"}, column{"DELAYED", "messages_delayed"}, column{"PARKED", "messages_parked"},
		inColumn, outColumn, acksColumn)
}

type queuesDeclare struct {
	Name      string     `arg:"" help:"Name of the queue."`
	Arguments jsonObject `default:"{}" placeholder:"JSON" help:"The queue's arguments."`
	inVhost
}

func (c *queuesDeclare) Run(ctx context.Context) error {
	return c.put(ctx, c.named("queue", c.Name), apiPath("queues", c.Vhost, c.Name), object{"durable": true, "arguments": c.Arguments.fields})
}

type queuesDelete struct {
	Name     string `arg:"" help:"Name of the queue."`
	IfEmpty  bool   `help:"Refuse if it has messages."`
	IfUnused bool   `help:"Refuse if it has consumers."`
	guard
	inVhost
}

func (c *queuesDelete) Run(ctx context.Context) error {
	if err := c.allow(ctx, "Deleting "+c.named("queue", c.Name), c.counter(ctx, holdings.all, c.Vhost, c.Name)); err != nil {
		return err
	}
	conditions := fmt.Sprintf("?if-empty=%t&if-unused=%t", c.IfEmpty, c.IfUnused)
	return c.delete(ctx, c.named("queue", c.Name), apiPath("queues", c.Vhost, c.Name)+conditions)
}

// queueSwitch is a command that turns something of one queue on or off.
type queueSwitch struct {
	Name string `arg:"" help:"Name of the queue."`
	inVhost
}

func (c *queueSwitch) turn(ctx context.Context, deed, method, route string) error {
	_, err := c.call(ctx, method, apiPath("queues", c.Vhost, c.Name)+route, nil)
	return conclude(deed, c.named("queue", c.Name), err)
}

type (
	queuesPause     struct{ queueSwitch }
	queuesResume    struct{ queueSwitch }
	queuesProtect   struct{ queueSwitch }
	queuesUnprotect struct{ queueSwitch }
)

func (c *queuesPause) Run(ctx context.Context) error {
	return c.turn(ctx, "Paused", http.MethodPost, "/pause")
}

func (c *queuesResume) Run(ctx context.Context) error {
	return c.turn(ctx, "Resumed", http.MethodDelete, "/pause")
}

func (c *queuesProtect) Run(ctx context.Context) error {
	return c.turn(ctx, "Protected", http.MethodPost, "/deletion/protection")
}

func (c *queuesUnprotect) Run(ctx context.Context) error {
	return c.turn(ctx, "Lifted the protection of", http.MethodDelete, "/deletion/protection")
}

type purgeCommand struct {
	Queue string `arg:"" help:"Name of the queue."`
	guard
	inVhost
}

func (purgeCommand) Help() string {
	return "It discards the ready, delayed and parked messages. Those that consumers hold stay.\n\nExample:\n\n\ttrefoil purge orders --vhost shop"
}

func (c *purgeCommand) Run(ctx context.Context) error {
	if err := c.allow(ctx, "Purging "+c.named("queue", c.Queue), c.counter(ctx, holdings.purgeable, c.Vhost, c.Queue)); err != nil {
		return err
	}
	_, err := c.call(ctx, http.MethodDelete, apiPath("queues", c.Vhost, c.Queue, "contents"), nil)
	return conclude("Purged", c.named("queue", c.Queue), err)
}
