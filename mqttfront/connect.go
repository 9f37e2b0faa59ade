package mqttfront

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
)

// maxClientID leaves room for what the names of its queues add, in bytes.
const maxClientID = message.MaxName - len(queuePrefix) - len("qos0")

var protocolNames = map[mqtt.Version]string{mqtt.V31: "MQTT 3-1-0", mqtt.V311: "MQTT 3-1-1", mqtt.V5: "MQTT 5-0"}

// connect takes a client from its first byte to the CONNACK.
func (c *connection) connect() error {
	_, body, err := c.read()
	if err != nil {
		return err
	}
	p, err := mqtt.ParseConnect(body)
	c.terms = terms{version: p.Version, clientID: p.ClientID, maxPacket: p.Properties.Number(mqtt.MaximumPacketSize, math.MaxUint32)}
	if p.Version == 0 || !c.Greet(c.farewell) {
		return front.ErrGone
	}
	if err == nil {
		err = c.checkConnect(&p)
	}
	if err != nil {
		return err
	}
	if c.clientID == "" {
		c.clientID = broker.RandomName("")
	}
	c.digest, c.session.expiry = xxhash.Sum64String(c.clientID), c.expiryAsked(&p)
	c.out.begin(p.Properties.Number(mqtt.ReceiveMaximum, maxInFlight))
	will := cloneWill(p.Will)
	if err := c.open(&p); err != nil {
		return err
	}
	var present bool
	if err := c.Wait(func(ctx context.Context) (err error) {
		if c.release, err = c.Core.Claim(ctx, !p.CleanStart || c.session.expiry > 0); err == nil {
			present, err = c.beginSession(ctx, p.CleanStart)
		}
		return err
	}); err != nil {
		return c.cause(err)
	}
	c.Out.Encode(func(b *front.Buffer) {
		b.Bytes = mqtt.AppendConnAck(b.Bytes, c.version, present, mqtt.Success, c.offer(&p))
		c.accepted.Store(true)
	})
	c.will = will
	c.resumeDeliveries()
	return nil
}

// cause prefers why the connection ended to the error of a wait that this cut short.
func (c *connection) cause(err error) error {
	if ended := c.Core.Err(); err != nil && ended != nil {
		return ended
	}
	return err
}

func (c *connection) checkConnect(p *mqtt.Connect) error {
	_, extended := p.Properties.Get(mqtt.AuthMethod)
	switch {
	case extended:
		return mqtt.Errorf(mqtt.BadAuthMethod, "there is no extended authentication: give a password, or a token as one")
	case p.ClientID == "" && !p.CleanStart && p.Version < mqtt.V5:
		return mqtt.Errorf(mqtt.BadClientID, "a session needs a client id")
	case len(p.ClientID) > maxClientID || !mqtt.IsText([]byte(p.ClientID)):
		return mqtt.Errorf(mqtt.BadClientID, "the client id has a control character, or more than %d bytes", maxClientID)
	case p.Will != nil:
		return checkTopic(p.Will.Topic)
	}
	return nil
}

func (c *connection) expiryAsked(p *mqtt.Connect) time.Duration {
	if p.Version < mqtt.V5 && !p.CleanStart {
		return c.options.MaxSessionExpiry
	}
	return min(seconds(p.Properties.Number(mqtt.SessionExpiry, 0)), c.options.MaxSessionExpiry)
}

func seconds(n uint32) time.Duration { return time.Duration(n) * time.Second }

// open logs in and opens the vhost. A PINGRESP that nobody asked for is sent only while we do not read, when no PINGREQ could be seen.
func (c *connection) open(p *mqtt.Connect) error {
	if c.Listing.Protocol, c.Listing.Heartbeat = protocolNames[c.version], seconds(uint32(p.KeepAlive)); c.OverWeb() {
		c.Listing.Protocol = "Web " + c.Listing.Protocol
	}
	c.Listing.Properties = amqp.SetFields(nil, amqp.Table{"client_id": c.clientID, "product": "MQTT client"})
	who, vhost := c.credentials(p)
	principal, err := c.Authenticate(who)
	if down, ok := errors.AsType[*auth.Unavailable](err); ok {
		return mqtt.Errorf(mqtt.Unavailable, "%s", down.Told())
	}
	switch {
	case errors.Is(err, broker.ErrNoMajority):
		return err
	case err != nil || !c.Broker().HasVHost(vhost):
		return mqtt.Errorf(mqtt.BadCredentials, "the login was refused, or the vhost does not exist: for details see the broker's log")
	case c.Broker().Format() < format.Second:
		return mqtt.Errorf(mqtt.Unavailable, "MQTT needs format level 2: `trefoil status` says what it takes to raise it")
	}
	c.ClientID = c.clientID
	core, err := c.Connect(principal, vhost)
	if errs.KindOf(err) == errs.NotAllowed {
		return mqtt.Errorf(mqtt.NotAuthorized, "%v", err)
	} else if err != nil {
		return err
	}
	c.Open(core, front.Pulse{Heartbeat: mqtt.PingResp, Patience: c.Listing.Heartbeat * 3 / 2, Begun: &c.accepted}, nil)
	if c.channel, err = core.OpenChannel(c.Context(), 1); err == nil {
		c.channel.Describe(func(d *activity.Channel) { d.Confirms = true })
	}
	return err
}

// credentials reads a name of the form vhost:user, unless there is no such vhost.
func (c *connection) credentials(p *mqtt.Connect) (_ front.Credentials, vhost string) {
	vhost, c.Listing.Mechanism = c.mapped("mqtt_port_to_vhost_mapping", strconv.Itoa(int(c.Listing.Local.Port())), c.options.VHost), "PLAIN"
	at := strings.LastIndexByte(p.User, ':')
	switch anonymous := p.User == "" && p.Password == ""; {
	case anonymous && c.Certified != "":
		c.Listing.Mechanism = "EXTERNAL"
		return front.Credentials{Certificate: true}, c.mapped("mqtt_default_vhosts", c.Listing.TLS.Subject, vhost)
	case anonymous:
		return front.Guest, vhost
	case at >= 0 && c.Broker().HasVHost(p.User[:at]):
		return front.Credentials{User: p.User[at+1:], Password: p.Password}, p.User[:at]
	}
	return front.Credentials{User: p.User, Password: p.Password}, vhost
}

// mapped looks a vhost up in one of RabbitMQ's global parameters.
func (c *connection) mapped(parameter, key, otherwise string) string {
	var vhosts map[string]string
	_ = json.Unmarshal([]byte(c.Broker().GlobalParameter(parameter)), &vhosts) // It keeps the entries that it can read.
	if vhost, found := vhosts[key]; found {
		return vhost
	}
	return otherwise
}

// offer is what a client of version 5 is told where we differ from the defaults, or from what it asked.
func (c *connection) offer(p *mqtt.Connect) (offer mqtt.Properties) {
	offer = offer.Add(mqtt.Value{Property: mqtt.TopicAliasMaximum, Number: maxAliases}).Add(mqtt.Value{Property: mqtt.MaximumPacketSize, Number: uint32(c.maxPublish())})
	if c.session.expiry != seconds(p.Properties.Number(mqtt.SessionExpiry, 0)) {
		offer = offer.Add(mqtt.Value{Property: mqtt.SessionExpiry, Number: uint32(c.session.expiry.Seconds())})
	}
	if p.ClientID == "" {
		offer = offer.Add(mqtt.Value{Property: mqtt.AssignedClientID, Bytes: []byte(c.clientID)})
	}
	return offer
}

// disconnect drops the will, unless the client asks for it or reports an error.
func (c *connection) disconnect(body []byte) error {
	code, properties, err := mqtt.ParseDisconnect(c.version, body)
	if err != nil {
		return err
	}
	asked, changes := properties.Get(mqtt.SessionExpiry)
	if changes && asked.Number > 0 && c.session.expiry == 0 {
		return mqtt.Errorf(mqtt.ProtocolError, "a session that was to end with its connection cannot be prolonged")
	}
	if code == mqtt.Success {
		c.will = nil
	}
	if changes {
		c.session.expiry = min(seconds(asked.Number), c.options.MaxSessionExpiry)
		err = c.Wait(c.describeQueues)
	}
	if err != nil {
		return err
	}
	return front.ErrGone
}
