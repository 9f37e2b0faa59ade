package amqpfront

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// login is what the handshake settles.
type login struct {
	user         *topology.User   // nil if the node could not judge the login
	enforced     *topology.Rights // what the consumers were last checked against
	channelMax   int
	frameMax     int
	heartbeat    time.Duration // zero is off
	hearsCancel  bool          // the client understands a basic.cancel from us
	hearsBlocked bool
}

const (
	// handshakeTimeout bounds the time from accepting a socket to its connection.open.
	handshakeTimeout = 10 * time.Second
	// admissionTimeout is how long a login or connection.open waits for the node's lease before it is refused.
	admissionTimeout = 8 * time.Second
	// handshakeFrameMax bounds the frames of a client that has not logged in, in bytes.
	handshakeFrameMax = 8 << 10
)

// offer is RabbitMQ's default tuning. A client may ask for fewer channels and smaller frames.
var offer = frame.Tuning{ChannelMax: 2047, FrameMax: frame.MaxSize, Heartbeat: 60}

func (c *connection) start() {
	c.state = awaitingStartOK
	c.send(frame.Start(amqp.Table{
		"product": "RabbitMQ", "version": amqp.ImitatedVersion, "platform": runtime.Version(),
		"information": "Trefoil, a broker for RabbitMQ's clients", "trefoil_version": c.server.config.Version,
		"cluster_name": c.broker.ClusterName(),
		"capabilities": amqp.Table{
			"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true,
			"consumer_cancel_notify": true, "connection.blocked": true, "consumer_priorities": true,
			"authentication_failure_close": true, "per_consumer_qos": true, "direct_reply_to": true,
		},
	}, c.mechanisms()))
}

func (c *connection) startOK(arguments []byte) error {
	m, err := frame.DecodeStartOK(arguments)
	if err != nil {
		return err
	}
	c.introduce(m.Mechanism, m.Properties)
	capabilities, _ := m.Properties["capabilities"].(amqp.Table)
	has := func(name string) bool { on, _ := capabilities[name].(bool); return on }
	c.hearsCancel, c.hearsBlocked = has("consumer_cancel_notify"), has("connection.blocked")

	try, err := c.readAttempt(m.Mechanism, m.Response)
	if err != nil {
		return err
	}
	if err = c.judge(try); c.state != awaitingStartOK {
		return nil
	}
	if err != nil {
		if !has("authentication_failure_close") {
			c.hangUp() // The specification's answer, which such a client expects.
			return nil
		}
		return frame.Errorf(frame.AccessRefused,
			"Login was refused using authentication mechanism %s. For details see the broker logfile.", m.Mechanism)
	}
	c.state = awaitingTuneOK
	c.send(frame.Tune(offer))
	return nil
}

func (c *connection) tuneOK(arguments []byte) error {
	m, err := frame.DecodeTuning(arguments)
	if err != nil {
		return err
	}
	// Zero means that the client sets no limit of its own.
	m.ChannelMax, m.FrameMax = cmp.Or(m.ChannelMax, offer.ChannelMax), cmp.Or(m.FrameMax, offer.FrameMax)
	switch {
	case m.ChannelMax > offer.ChannelMax:
		return frame.Errorf(frame.NotAllowed,
			"negotiated channel_max = %d is higher than the maximum allowed value (%d)", m.ChannelMax, offer.ChannelMax)
	case m.FrameMax > offer.FrameMax:
		return frame.Errorf(frame.NotAllowed,
			"negotiated frame_max = %d is higher than the maximum allowed value (%d)", m.FrameMax, offer.FrameMax)
	case m.FrameMax < frame.MinSize:
		return frame.Errorf(frame.NotAllowed,
			"negotiated frame_max = %d is lower than the minimum allowed value (%d)", m.FrameMax, frame.MinSize)
	}
	c.channelMax, c.frameMax, c.heartbeat = int(m.ChannelMax), int(m.FrameMax), time.Duration(m.Heartbeat)*time.Second
	c.reader.FrameMax, c.state = c.frameMax, awaitingOpen
	return nil
}

func (c *connection) open(arguments []byte) error {
	vhost, err := frame.DecodeOpen(arguments)
	if err != nil {
		return err
	}
	if c.user == nil {
		return broker.ErrNoMajority
	}
	c.deadline = never
	ctx, cancel := context.WithTimeout(c.ctx, admissionTimeout)
	defer cancel()
	var client *broker.Client
	c.unlocked(func() { client, err = c.broker.Admit(ctx, c.user, vhost) })
	if c.client = client; err != nil || c.state != awaitingOpen {
		return err
	}
	c.state = running
	c.counters.ConnectionsOpened++
	c.send(frame.Reply(0, frame.ConnectionOpenOK))
	return nil
}
