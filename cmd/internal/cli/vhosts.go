package cli

import "context"

type vhostCommands struct {
	List   vhostsList   `cmd:"" default:"withargs" help:"List virtual hosts."`
	Add    vhostsAdd    `cmd:"" help:"Add a virtual host, or change the given settings of one."`
	Delete vhostsDelete `cmd:"" help:"Delete a virtual host with all its queues and messages."`
}

func (vhostCommands) Help() string {
	return "Examples:\n\n\ttrefoil vhosts\n\ttrefoil vhosts add shop --default-queue-type quorum\n\ttrefoil vhosts delete shop"
}

type vhostsList struct{ report }

func (c *vhostsList) Run(ctx context.Context) error {
	return c.show(ctx, apiPath("vhosts"), []column{
		nameColumn, {"MESSAGES", "messages"}, {"QUEUE TYPE", "default_queue_type"}, {"DESCRIPTION", "description"},
	})
}

type vhostsAdd struct {
	Name             string  `arg:"" help:"Name of the virtual host."`
	Description      *string `placeholder:"TEXT" help:"What it is for."`
	DefaultQueueType *string `placeholder:"TYPE" help:"For queues declared without a type: classic or quorum."`
	Protected        *bool   `negatable:"" help:"Refuse to delete it."`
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
	return c.put(ctx, named("vhost", c.Name), apiPath("vhosts", c.Name), fields)
}

type vhostsDelete struct {
	Name string `arg:"" help:"Name of the virtual host."`
	remote
}

func (c *vhostsDelete) Run(ctx context.Context) error {
	return c.delete(ctx, named("vhost", c.Name), apiPath("vhosts", c.Name))
}
