package cli

// adminCommands are the commands that use the management API.
type adminCommands struct {
	Status      statusCommand      `cmd:"" group:"Inspect" help:"Show whether the cluster is healthy, and what is wrong."`
	Events      eventsCommand      `cmd:"" group:"Inspect" help:"Show who did what, and what befell the nodes."`
	Queues      queueCommands      `cmd:"" group:"Inspect" help:"List, declare and delete queues."`
	Exchanges   exchangeCommands   `cmd:"" group:"Inspect" help:"List, declare and delete exchanges."`
	Bindings    bindingCommands    `cmd:"" group:"Inspect" help:"List, add and delete bindings."`
	Connections connectionCommands `cmd:"" group:"Inspect" help:"List and close connections."`
	Channels    channelsCommand    `cmd:"" group:"Inspect" help:"List channels."`
	Consumers   consumersCommand   `cmd:"" group:"Inspect" help:"List consumers."`

	Publish publishCommand `cmd:"" group:"Messages" help:"Publish one message."`
	Get     getCommand     `cmd:"" group:"Messages" help:"Show or take messages from the head of a queue."`
	Purge   purgeCommand   `cmd:"" group:"Messages" help:"Discard a queue's ready messages."`

	Browse         browseCommand         `cmd:"" group:"Messages" help:"Search a queue without changing it."`
	Replay         replayCommand         `cmd:"" group:"Messages" help:"Return dead letters to the queues in which they died."`
	RemoveMessages removeMessagesCommand `cmd:"" group:"Messages" help:"Discard chosen messages, or cancel delayed ones."`
	Explain        explainCommand        `cmd:"" group:"Messages" help:"Show where a routing key leads, and what it nearly matches."`
	Discarded      discardedCommand      `cmd:"" group:"Messages" help:"Show what the broker has dropped, and why."`

	Vhosts      vhostCommands      `cmd:"" group:"Configure" help:"List, add and delete virtual hosts."`
	Users       userCommands       `cmd:"" group:"Configure" help:"List, add, change and delete users."`
	Permissions permissionCommands `cmd:"" group:"Configure" help:"List, set and delete users' permissions."`
	Policies    policyCommands     `cmd:"" group:"Configure" help:"List, set and delete policies."`
	Links       linkCommands       `cmd:"" group:"Configure" help:"List, set and delete shovels and federation."`
	Definitions definitionCommands `cmd:"" group:"Configure" help:"Export or import the whole configuration, in RabbitMQ's format."`
	Migrate     migrateCommand     `cmd:"" set:"timeout=10m" group:"Configure" help:"Move definitions and messages from RabbitMQ, or back."`
}

// inVhost is the flag of a command on one object.
type inVhost struct {
	Vhost string `default:"/" placeholder:"NAME" help:"Virtual host (${default})."`
	remote
}
