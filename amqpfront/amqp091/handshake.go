package amqp091

import (
	"cmp"
	"errors"
	"runtime"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// handshake takes a connection from its first byte to connection.open-ok. It belongs to the reader.
type handshake struct {
	conn      *connection
	expected  frame.Method
	principal *auth.Principal // nil if the node could not check the login
	terms     terms
}

// terms is what a handshake settles.
type terms struct {
	channelMax, frameMax int
	heartbeat            time.Duration // zero is off
	// The client understands a basic.cancel from us, and connection.blocked.
	hearsCancel, hearsBlocked bool
}

// offer is RabbitMQ's default tuning. A client may ask for fewer channels and smaller frames.
var offer = frame.Tuning{ChannelMax: 2047, FrameMax: frame.MaxSize, Heartbeat: 60}

var errDuringHandshake = frame.Errorf(frame.CommandInvalid, "unexpected method during the handshake")

// greet answers the protocol header, and reports false if it is too late for that.
func (h *handshake) greet() bool {
	c := h.conn
	if c.Listing.Protocol = "AMQP 0-9-1"; !c.Greet(farewell) {
		return false
	}
	c.Out.Send(frame.Start(amqp.Table{
		"product": "RabbitMQ", "version": amqp.ImitatedVersion, "platform": runtime.Version(),
		"information": "Trefoil, a broker for RabbitMQ's clients", "trefoil_version": c.Version(),
		"cluster_name": c.Broker().ClusterName(),
		"capabilities": amqp.Table{
			"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true,
			"consumer_cancel_notify": true, "connection.blocked": true, "consumer_priorities": true,
			"authentication_failure_close": true, "per_consumer_qos": true, "direct_reply_to": true,
		},
	}, h.mechanisms()))
	return true
}

func (h *handshake) handle(command *frame.Command, frames *frame.Reader) error {
	switch {
	case command.Method != h.expected:
		return refuseMethod(command.Method, errDuringHandshake)
	case command.Method == frame.ConnectionStartOK:
		return h.startOK(command.Arguments)
	case command.Method == frame.ConnectionTuneOK:
		return h.tuneOK(command.Arguments, frames)
	}
	return h.open(command.Arguments)
}

func (h *handshake) startOK(arguments []byte) error {
	m, err := frame.DecodeStartOK(arguments)
	if err != nil {
		return err
	}
	h.conn.Listing.Mechanism, h.conn.Listing.Properties = m.Mechanism, amqp.SetFields(nil, m.Properties)
	capabilities, _ := m.Properties["capabilities"].(amqp.Table)
	has := func(name string) bool { on, _ := capabilities[name].(bool); return on }
	h.terms.hearsCancel, h.terms.hearsBlocked = has("consumer_cancel_notify"), has("connection.blocked")
	login, err := h.readLogin(m.Mechanism, m.Response)
	if err != nil {
		return err
	}
	if h.principal, err = h.conn.Authenticate(login); errors.Is(err, broker.ErrNoMajority) {
		err = nil // The refusal waits for connection.open, because clients take any earlier one for a wrong password.
	}
	switch down, unavailable := errors.AsType[*auth.Unavailable](err); {
	case unavailable && has("authentication_failure_close"):
		return frame.Errorf(frame.AccessRefused, "%s", down.Told())
	case err == nil:
		h.expected = frame.ConnectionTuneOK
		h.conn.Out.Send(frame.Tune(offer))
	case has("authentication_failure_close"):
		return frame.Errorf(frame.AccessRefused,
			"Login was refused using authentication mechanism %s. For details see the broker logfile.", m.Mechanism)
	default:
		h.conn.HangUp() // The specification's answer, which such a client expects.
	}
	return nil
}

func (h *handshake) tuneOK(arguments []byte, frames *frame.Reader) error {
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
	t := &h.terms
	t.channelMax, t.frameMax, t.heartbeat = int(m.ChannelMax), int(m.FrameMax), time.Duration(m.Heartbeat)*time.Second
	h.conn.Listing.ChannelMax, h.conn.Listing.FrameMax, h.conn.Listing.Heartbeat = t.channelMax, t.frameMax, t.heartbeat
	frames.FrameMax, h.expected = t.frameMax, frame.ConnectionOpen
	return nil
}

func (h *handshake) open(arguments []byte) error {
	vhost, err := frame.DecodeOpen(arguments)
	if err != nil {
		return err
	}
	if h.principal == nil {
		return broker.ErrNoMajority
	}
	c := h.conn
	core, err := c.Connect(h.principal, vhost)
	if err == nil {
		c.open(core, h.terms)
	}
	return err
}
