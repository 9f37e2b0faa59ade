package amqp10

import (
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// These two are RabbitMQ's.
	maxSessions, maxLinks = 64, 256
	// We ask for a frame every idleTimeout, and wait twice as long. A client may ask for one every minIdleTimeout.
	idleTimeout, minIdleTimeout = 30 * time.Second, time.Second
	vhostPrefix                 = "vhost:"
)

// handshake takes a connection through SASL and open, and reports whether it is running.
func (r *reader) handshake() bool {
	c := r.conn
	c.Listing.Protocol, r.frameMax = "AMQP 1-0", c.MaxHandshakeFrame()
	principal, ok, refusal := r.logIn()
	if !ok {
		return false
	}
	c.Out.Flush()
	header, err := c.In.Take(len(wire.Header))
	if err != nil {
		return false
	}
	if c.Out.Send([]byte(wire.Header)); string(header) != wire.Header {
		return false
	}
	var opened atomic.Bool // A close must follow an open.
	if !c.Greet(func(cause error) (frames []byte) {
		if !opened.Load() {
			frames = wire.AppendFrame(nil, 0, &wire.Open{ContainerID: c.Broker().NodeName(), MaxFrame: wire.MaxFrame})
		}
		return wire.AppendFrame(frames, 0, &wire.Close{Error: errorFor(cause)})
	}) {
		return false
	}
	open, err := expect[*wire.Open](r)
	if err == nil {
		err = refusal
	}
	if err == nil {
		err = r.open(open, principal, &opened)
	}
	if err != nil && !errors.Is(err, errHungUp) {
		c.Abort(err)
		r.serve() // It awaits the client's close.
	}
	return err == nil
}

var errHungUp = errors.New("the client has hung up")

// expect reads the next frame of the handshake.
func expect[P wire.Performative](r *reader) (expected P, _ error) {
	for r.conn.Out.Flush(); ; {
		_, p, ok, err := r.next()
		if expected, is := p.(P); is || err != nil {
			return expected, err
		}
		if p != nil {
			return expected, wire.Errorf(wire.IllegalState, "a frame came out of turn during the handshake")
		}
		if !ok && r.conn.In.Fill() != nil {
			return expected, errHungUp
		}
	}
}

// logIn lets a client pass with a refusal if we could not check it: SASL has no place for a reason, and
// clients take any failure there for a wrong password.
func (r *reader) logIn() (principal *auth.Principal, ok bool, refusal error) {
	c, offered := r.conn, []string{"PLAIN", "ANONYMOUS"}
	if c.Certified != "" {
		offered = append(offered, "EXTERNAL")
	}
	c.Out.Send(wire.AppendFrame([]byte(wire.SASLHeader), 0, &wire.Mechanisms{Offered: wire.Symbols(offered...)}))
	who, err := r.readCredentials()
	if err == nil {
		principal, err = c.Authenticate(who)
	} else if !errors.Is(err, errHungUp) {
		c.Log("refused a login", "reason", err)
	}
	if down, unavailable := errors.AsType[*auth.Unavailable](err); unavailable {
		refusal = wire.Errorf(wire.UnauthorizedAccess, "%s", down.Told())
	} else if errors.Is(err, broker.ErrNoMajority) {
		refusal = err
	} else if err != nil {
		c.Out.Send(wire.AppendFrame(nil, 0, &wire.Outcome{Code: wire.LoginRefused}))
		return nil, false, nil
	}
	c.Out.Send(wire.AppendFrame(nil, 0, &wire.Outcome{Code: wire.LoginAccepted}))
	return principal, true, refusal
}

func (r *reader) readCredentials() (who front.Credentials, _ error) {
	choice, err := expect[*wire.Init](r)
	if err != nil {
		return who, err
	}
	switch r.conn.Listing.Mechanism = choice.Mechanism; {
	case choice.Mechanism == "ANONYMOUS":
		return front.Guest, nil
	case choice.Mechanism == "EXTERNAL" && r.conn.Certified != "":
		return front.Credentials{Certificate: true}, nil
	case choice.Mechanism != "PLAIN":
		return who, wire.Errorf(wire.NotImplemented, "unknown authentication mechanism '%s'", choice.Mechanism)
	case !choice.Response.IsNull():
		return front.Plain(choice.Response.Bytes()), nil
	}
	r.conn.Out.Send(wire.AppendFrame(nil, 0, &wire.Challenge{Data: wire.Binary(nil)}))
	response, err := expect[*wire.Response](r)
	if err != nil {
		return who, err
	}
	return front.Plain(response.Data.Bytes()), nil
}

func (r *reader) open(open *wire.Open, principal *auth.Principal, opened *atomic.Bool) error {
	c, idle := r.conn, time.Duration(open.IdleTimeout.Value)*time.Millisecond
	switch {
	case open.MaxFrame < wire.MinFrame:
		return wire.Errorf(wire.FrameSizeTooSmall, "max-frame-size is %d, expected at least %d", open.MaxFrame, wire.MinFrame)
	case 0 < idle && idle < minIdleTimeout:
		return wire.Errorf(wire.NotAllowed, "idle-time-out is %d ms, expected at least %d", idle.Milliseconds(), minIdleTimeout.Milliseconds())
	case c.Broker().Format() < format.Second:
		return wire.Errorf(wire.NotAllowed, "AMQP 1.0 needs format level 2: `trefoil status` says what it takes to raise it")
	}
	vhost, named := strings.CutPrefix(open.Hostname, vhostPrefix)
	if !named {
		vhost = topology.DefaultVHost
	}
	properties := message.TableOf(open.Properties)
	properties["container_id"] = strings.ToValidUTF8(open.ContainerID, "?")
	c.frameMax, r.frameMax = int(min(open.MaxFrame, wire.MaxFrame)), wire.MaxFrame
	c.Listing.Properties, c.Listing.FrameMax, c.Listing.Heartbeat = amqp.SetFields(nil, properties), c.frameMax, idle
	c.Listing.ChannelMax = min(int(open.ChannelMax)+1, maxSessions)
	core, err := c.Connect(principal, vhost)
	if err != nil {
		return err
	}
	opened.Store(true)
	c.Out.Send(wire.AppendFrame(nil, 0, &wire.Open{
		ContainerID: c.Broker().NodeName(), MaxFrame: wire.MaxFrame, ChannelMax: maxSessions - 1, IdleTimeout: wire.Some(uint32(idleTimeout.Milliseconds())),
		Offered: wire.Symbols("ANONYMOUS-RELAY", "LINK_PAIR_V1_0"),
		Properties: message.MapOf(amqp.Table{
			"product": "RabbitMQ", "version": amqp.ImitatedVersion, "platform": runtime.Version(), "trefoil_version": c.Version(),
			"node": c.Broker().NodeName(), "cluster_name": c.Broker().ClusterName(),
		}, true),
	}))
	c.Open(core, front.Pulse{Heartbeat: wire.EmptyFrame, Every: idle / 2, Patience: 2 * idleTimeout, Tick: c.tick}, func(reason string) {
		c.each(func(s *session) { s.setBlocked(reason != "") })
	})
	return nil
}
