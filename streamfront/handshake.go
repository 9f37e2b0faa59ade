package streamfront

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
)

// What we propose in Tune is what RabbitMQ does. A frame may be larger, up to the largest message.
const (
	frameMax  = 1 << 20
	heartbeat = 60 * time.Second
)

func (c *connection) introduce(r *wire.Reader) error {
	correlation, properties := r.U32(), tableOf(r.Map(), "")
	if c.Core == nil {
		c.Listing.Properties = amqp.SetFields(nil, properties)
	}
	c.send(answer(wire.PeerProperties, correlation, nil).Map(map[string]string{
		"product": "RabbitMQ", "version": amqp.ImitatedVersion, "platform": runtime.Version(), "trefoil_version": c.Version(), "cluster_name": c.Broker().ClusterName(),
	}))
	return nil
}

// tableOf leaves out a name that is too long for a table.
func tableOf(properties map[string]string, prefix string) amqp.Table {
	table := amqp.Table{}
	for name, value := range properties {
		if name = prefix + strings.ToValidUTF8(name, "?"); len(name) <= amqp.MaxShortString {
			table[name] = value
		}
	}
	return table
}

func (c *connection) offerMechanisms(r *wire.Reader) error {
	offered := []string{"PLAIN", "ANONYMOUS"}
	if c.Certified != "" {
		offered = append(offered, "EXTERNAL")
	}
	c.send(answer(wire.SASLHandshake, r.U32(), nil).Texts(offered...))
	return nil
}

// authenticate renews the token of a connection that is open.
func (c *connection) authenticate(r *wire.Reader) (err error) {
	correlation, mechanism, who := r.U32(), r.Text(), front.Plain(r.Bytes())
	switch {
	case r.Failed:
		return nil
	case c.Core != nil:
		c.Pause(func() { err = c.Core.Renew(c.Context(), who.Password) })
	case mechanism == "ANONYMOUS":
		c.principal, err = c.Authenticate(front.Guest)
	case mechanism == "EXTERNAL" && c.Certified != "":
		c.principal, err = c.Authenticate(front.Credentials{Certificate: true})
	case mechanism == "PLAIN":
		c.principal, err = c.Authenticate(who)
	default:
		c.send(answer(wire.SASLAuthenticate, correlation, fault{code: wire.UnknownMechanism}))
		return front.ErrGone
	}
	if _, down := errors.AsType[*auth.Unavailable](err); down || errors.Is(err, broker.ErrNoMajority) {
		c.send(answer(wire.SASLAuthenticate, correlation, fault{code: wire.InternalError})) // Clients give up for good on a refused login.
		return front.ErrGone
	} else if err != nil {
		c.send(answer(wire.SASLAuthenticate, correlation, fault{code: wire.LoginRefused}))
		return front.ErrGone
	}
	if c.send(answer(wire.SASLAuthenticate, correlation, nil)); c.Core == nil {
		c.Listing.Mechanism, c.Listing.FrameMax, c.Listing.Heartbeat = mechanism, frameMax, heartbeat
		c.send(wire.Begin(nil, wire.Tune).U32(frameMax).U32(uint32(heartbeat.Seconds())))
	}
	return nil
}

func (c *connection) tune(r *wire.Reader) error {
	if size, seconds := r.U32(), r.U32(); c.Core == nil {
		c.Listing.FrameMax, c.Listing.Heartbeat = int(size), time.Duration(seconds)*time.Second
	}
	return nil
}

func (c *connection) open(r *wire.Reader) error {
	correlation, vhost := r.U32(), r.Text()
	switch {
	case r.Failed:
		return nil
	case c.principal == nil || c.Core != nil:
		return fault{wire.AccessRefused, "a connection is opened once, after its login"}
	}
	core, err := c.Connect(c.principal, vhost)
	if err == nil {
		every := c.Listing.Heartbeat
		c.Open(core, front.Pulse{Heartbeat: wire.Begin(nil, wire.Heartbeat).End(), Every: every / 2, Patience: 2 * every, Tick: c.tick}, nil)
		c.channel, err = core.OpenChannel(c.Context(), 1)
	}
	if err != nil {
		c.Log("refused to open a vhost", "reason", err.Error())
		c.send(answer(wire.Open, correlation, fault{code: wire.VHostRefused}).Map(nil))
		return front.ErrGone
	}
	c.channel.Describe(func(d *activity.Channel) { d.Confirms = true })
	c.core = c.channel.Publisher(c.sendOutcomes)
	own := core.Placement().Own(c.Context())
	c.send(answer(wire.Open, correlation, nil).Map(map[string]string{"advertised_host": own.Host, "advertised_port": strconv.Itoa(int(own.Port))}))
	return nil
}

func (c *connection) exchangeVersions(r *wire.Reader) error {
	correlation := r.U32()
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := r.Count(wire.MaxElements); n > 0; n-- {
		if key, _, highest := wire.Key(r.U16()), r.U16(), r.U16(); key == wire.Deliver {
			c.knowsNewest = highest >= 2
		}
	}
	w := answer(wire.CommandVersions, correlation, nil).Count(int(wire.DeleteSuperStream))
	for key := wire.DeclarePublisher; key <= wire.DeleteSuperStream; key++ {
		w = w.U16(uint16(key)).U16(1).U16(highestVersion(key))
	}
	c.send(w)
	return nil
}

func (c *connection) close(r *wire.Reader) error {
	c.AnswerClose(answer(wire.Close, r.U32(), nil).End())
	return front.ErrGone
}
