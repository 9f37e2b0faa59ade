package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

var (
	vhostColumn     = column{"VHOST", "vhost"}
	nameColumn      = column{"NAME", "name"}
	userColumn      = column{"USER", "user"}
	argumentsColumn = column{"ARGUMENTS", "arguments"}
	inColumn        = column{"IN/S", "message_stats.publish_details.rate"}
	outColumn       = column{"OUT/S", "message_stats.deliver_get_details.rate"}
	acksColumn      = column{"ACKS/S", "message_stats.ack_details.rate"}
)

type channelsCommand struct{ listing }

func (channelsCommand) Help() string { return "Example:\n\n\ttrefoil channels --json" }

func (c *channelsCommand) Run(ctx context.Context) error {
	return c.listBelowVhost(ctx, "channels", vhostColumn, nameColumn, userColumn, column{"CONSUMERS", "consumer_count"},
		column{"PREFETCH", "prefetch_count"}, column{"UNACKED", "messages_unacknowledged"}, column{"CONFIRMS", "confirm"}, inColumn, outColumn, acksColumn)
}

type consumersCommand struct{ listing }

func (consumersCommand) Help() string { return "Example:\n\n\ttrefoil consumers --vhost shop" }

func (c *consumersCommand) Run(ctx context.Context) error {
	return c.list(ctx, "consumers", column{"VHOST", "queue.vhost"}, column{"QUEUE", "queue.name"}, column{"TAG", "consumer_tag"},
		column{"ACKS", "ack_required"}, column{"PREFETCH", "prefetch_count"}, column{"ACTIVE", "active"}, column{"CHANNEL", "channel_details.name"},
		column{"CLIENT", "client_name"}, column{"UNACKED", "messages_unacknowledged"}, column{"ACKS/S", "ack_details.rate"}, column{"OLDEST (MS)", "oldest_unacknowledged_ms"},
		column{"LAG", "offset_lag"})
}

type connectionCommands struct {
	List  connectionsList  `cmd:"" default:"withargs" help:"List connections."`
	Close connectionsClose `cmd:"" help:"Close a connection, or all of a user's. A client gets 320 CONNECTION_FORCED."`
}

func (connectionCommands) Help() string {
	return "Examples:\n\n\ttrefoil connections\n\ttrefoil connections close '10.0.0.7:51234 -> 10.0.0.1:5672'\n\ttrefoil connections close --of billing"
}

type connectionsList struct{ listing }

func (c *connectionsList) Run(ctx context.Context) error {
	return c.listBelowVhost(ctx, "connections", vhostColumn, nameColumn, userColumn, column{"NODE", "node"}, column{"STATE", "state"},
		column{"CHANNELS", "channels"}, column{"CLIENT", "client_properties.connection_name"},
		column{"IN B/S", "recv_oct_details.rate"}, column{"OUT B/S", "send_oct_details.rate"})
}

type connectionsClose struct {
	Name string `arg:"" optional:"" help:"Its name in the list."`
	Of   string `placeholder:"USER" help:"Close every connection of this user instead."`
	remote
}

func (c *connectionsClose) Validate() error {
	if (c.Name == "") == (c.Of == "") {
		return errors.New("name one connection, or a user with --of")
	}
	return nil
}

func (c *connectionsClose) closeAll(ctx context.Context) error {
	path := apiPath("connections", "username", c.Of)
	body, err := c.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	open, err := decode[[]struct{}](body)
	if err == nil {
		_, err = c.call(ctx, http.MethodDelete, path, nil)
	}
	return conclude("Closed", fmt.Sprintf("the connections of %s: %d", named("user", c.Of), len(open)), err)
}

func (c *connectionsClose) Run(ctx context.Context) error {
	if c.Of != "" {
		return c.closeAll(ctx)
	}
	// Closing a connection that does not exist is a success to the API.
	path, subject := apiPath("connections", c.Name), named("connection", c.Name)
	_, err := c.call(ctx, http.MethodGet, path, nil)
	if err == nil {
		_, err = c.call(ctx, http.MethodDelete, path, nil)
	}
	return conclude("Closed", subject, err)
}
