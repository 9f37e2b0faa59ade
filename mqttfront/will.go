package mqttfront

import (
	"bytes"
	"context"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// cloneWill keeps what is to be published for a client that goes without a word.
func cloneWill(p *mqtt.Publish) *mqtt.Publish {
	if p == nil {
		return nil
	}
	return &mqtt.Publish{QoS: p.QoS, Retain: p.Retain, Topic: bytes.Clone(p.Topic), Properties: bytes.Clone(p.Properties), Payload: bytes.Clone(p.Payload)}
}

// sendWill sends one at once that it cannot delay, since early is better than never.
func (c *connection) sendWill(ctx context.Context, through *broker.Conn, w *mqtt.Publish) error {
	channel, err := through.OpenChannel(ctx, 1)
	if err != nil {
		return err
	}
	m := new(converter).fromPublish(c, w, 0)
	if err := channel.Publisher(nil).Check(&m); err != nil {
		return err
	}
	if delay := min(seconds(w.Properties.Number(mqtt.WillDelay, 0)), c.session.expiry); delay > 0 {
		err := c.delayWill(ctx, through, channel, new(converter).fromPublish(c, w, delay), delay)
		if errs.KindOf(err) != errs.Forbidden {
			return err
		}
		c.LogRefusal(errs.Forbidden, "sending a will without its delay", "client_id", c.clientID, "reason", err.Error())
	}
	if w.Retain {
		if _, err := through.Store(topology.RetainedStore).Keep(ctx, m); err != nil {
			return err
		}
	}
	return publishWill(ctx, channel, &m)
}

// delayWill leaves it in a queue of its own, from which it goes on as a dead letter. So it outlives this node.
func (c *connection) delayWill(ctx context.Context, through *broker.Conn, channel *broker.Channel, m message.Message, delay time.Duration) error {
	d := expiring(topology.WillPrefix+c.clientID, min(delay+newQueueExpiry, MaxSessionExpiry))
	d.Arguments["x-message-ttl"], d.Arguments["x-dead-letter-exchange"], d.Arguments["x-dead-letter-routing-key"] = delay.Milliseconds(), c.options.Exchange, string(m.Key)
	if m.Retained() {
		if err := through.Store(topology.RetainedStore).Create(ctx); err != nil {
			return err
		}
	}
	if err := through.CheckDestination(ctx, broker.Destination{}); err != nil {
		return err
	}
	if _, err := through.DeclareQueue(ctx, d); err != nil {
		return err
	}
	m.Exchange, m.Key = nil, []byte(d.Name)
	return publishWill(ctx, channel, &m)
}

func publishWill(ctx context.Context, channel *broker.Channel, m *message.Message) error {
	outcome, err := channel.Publish(ctx, m)
	if err == nil && outcome != queue.Stored && outcome != queue.Unroutable {
		return errs.New(errs.Failed, "a queue refused it, or did not answer in time")
	}
	return err
}

func (c *connection) cancelWill(ctx context.Context) (err error) {
	if name := topology.WillPrefix + c.clientID; c.Core.Lookup(name) != nil {
		_, err = c.Core.DeleteQueue(ctx, name, false, false)
	}
	return err
}
