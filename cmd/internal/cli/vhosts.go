package cli

import (
	"context"
	"fmt"
	"net/http"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

type vhostCommands struct {
	List   vhostsList   `cmd:"" default:"withargs" help:"List virtual hosts."`
	Add    vhostsAdd    `cmd:"" help:"Add a virtual host, or change the given settings of one."`
	Delete vhostsDelete `cmd:"" help:"Delete a virtual host with all its queues and messages."`
}

func (vhostCommands) Help() string {
	return "Examples:\n\n\ttrefoil vhosts\n\ttrefoil vhosts add shop --default-queue-type quorum\n\ttrefoil vhosts delete shop"
}

type vhostsList struct{ tabular }

func (c *vhostsList) Run(ctx context.Context) error {
	return c.show(ctx, apiPath("vhosts"), []column{
		nameColumn, {"MESSAGES", "messages"}, {"QUEUE TYPE", "default_queue_type"}, {"DESCRIPTION", "description"},
	})
}

type vhostsAdd struct {
	Name             string  `arg:"" help:"Name of the virtual host."`
	Description      *string `placeholder:"TEXT" help:"What it is for."`
	DefaultQueueType *string `placeholder:"TYPE" help:"For queues declared without a type: classic, quorum or stream."`
	Protected        *bool   `negatable:"" help:"Refuse to delete it."`
	MaxBytes         *string `placeholder:"SIZE" help:"Block its publishers while its queues hold this much, or none."`
	remote
}

func (c *vhostsAdd) Run(ctx context.Context) error {
	fields := object{}
	if c.Description != nil {
		fields["description"] = *c.Description
	}
	if c.DefaultQueueType != nil {
		fields["default_queue_type"] = *c.DefaultQueueType
	}
	if c.Protected != nil {
		fields["protected_from_deletion"] = *c.Protected
	}
	if c.MaxBytes == nil {
		return c.put(ctx, named("vhost", c.Name), apiPath("vhosts", c.Name), fields)
	}
	limit := object{"value": -1}
	if *c.MaxBytes != "none" {
		var most size
		if err := most.UnmarshalText([]byte(*c.MaxBytes)); err != nil {
			return fmt.Errorf("--max-bytes: %w", err)
		}
		limit["value"] = uint64(most)
	}
	if _, err := c.callWith(ctx, http.MethodPut, apiPath("vhosts", c.Name), fields); err != nil {
		return about(named("vhost", c.Name), err)
	}
	return c.put(ctx, named("vhost", c.Name), apiPath("vhost-limits", c.Name, topology.MaxBytes), limit)
}

type vhostsDelete struct {
	Name string `arg:"" help:"Name of the virtual host."`
	guard
	remote
}

func (c *vhostsDelete) Run(ctx context.Context) error {
	if err := c.allow(ctx, "Deleting "+named("vhost", c.Name), c.counter(ctx, holdings.all, c.Name)); err != nil {
		return err
	}
	return c.delete(ctx, named("vhost", c.Name), apiPath("vhosts", c.Name))
}
