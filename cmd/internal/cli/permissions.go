package cli

import "context"

type permissionCommands struct {
	List   permissionsList   `cmd:"" default:"withargs" help:"List permissions."`
	Set    permissionsSet    `cmd:"" help:"Set what a user may do in a virtual host."`
	Delete permissionsDelete `cmd:"" help:"Shut a user out of a virtual host."`
}

func (permissionCommands) Help() string {
	return `Each right is a regular expression over the names of queues and exchanges. An empty one allows nothing.

Examples:

	trefoil permissions set shop-app '.*' '.*' '.*' --vhost shop
	trefoil permissions set audit '' '' '^audit\.'
	trefoil permissions delete audit`
}

type permissionsList struct{ listing }

func (c *permissionsList) Run(ctx context.Context) error {
	return c.listBelowVhost(ctx, "permissions", vhostColumn, userColumn,
		column{"CONFIGURE", "configure"}, column{"WRITE", "write"}, column{"READ", "read"})
}

type permissionsSet struct {
	Name      string `arg:"" help:"Name of the user."`
	Configure string `arg:"" help:"What the user may declare and delete."`
	Write     string `arg:"" help:"What the user may publish to."`
	Read      string `arg:"" help:"What the user may consume from."`
	inVhost
}

func (c *permissionsSet) Run(ctx context.Context) error {
	return c.put(ctx, c.named("permissions of user", c.Name), apiPath("permissions", c.Vhost, c.Name),
		object{"configure": c.Configure, "write": c.Write, "read": c.Read})
}

type permissionsDelete struct {
	Name string `arg:"" help:"Name of the user."`
	inVhost
}

func (c *permissionsDelete) Run(ctx context.Context) error {
	return c.delete(ctx, c.named("permissions of user", c.Name), apiPath("permissions", c.Vhost, c.Name))
}
