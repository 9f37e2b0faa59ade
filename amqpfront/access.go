package amqpfront

import (
	"context"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
)

// revoke ends whatever the user may no longer have, and reports whether that was the connection.
func (c *connection) revoke() bool {
	if err := c.client.Revoked(); err != nil {
		c.abort(err, 0)
	} else if rights := c.client.Rights(); rights != c.enforced {
		c.enforced = rights
		for _, ch := range c.channels {
			for _, consumer := range ch.consumers {
				consumer.enforceRights()
			}
		}
	}
	return c.state != running
}

// enforceRights closes the channel of a consumer that has lost its right to read. The pump calls it
// too, so that nothing published after a revocation is delivered.
func (consumer *consumer) enforceRights() {
	client := consumer.channel.conn.client
	if consumer.stopped || consumer.source == nil {
		return
	}
	if rights := client.Rights(); rights != consumer.permittedBy {
		consumer.permittedBy = rights
		if err := client.CheckRead(consumer.source.queue.Name); err != nil {
			consumer.channel.fail(err, frame.BasicConsume)
		}
	}
}

// admit answers channel.open, after asking the other nodes if the user has a limit on channels.
func (ch *channel) admit() {
	c := ch.conn
	if !c.client.CountChannels(len(c.channels)) {
		ch.reply(frame.ChannelOpenOK)
		return
	}
	ch.ask(frame.ChannelOpen, false, func(ctx context.Context, client *broker.Client) ([]byte, error) {
		return frame.Reply(ch.number, frame.ChannelOpenOK), client.CheckChannelLimit(ctx)
	})
}
