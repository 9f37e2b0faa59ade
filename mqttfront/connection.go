package mqttfront

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Options are what an operator may choose. Each has a default.
type Options struct {
	// VHost is that of a client which names none.
	VHost string
	// Exchange is the topic exchange that carries all messages.
	Exchange string
	// MaxSessionExpiry bounds how long a session outlives its connection. Clients before version 5 get all of it.
	MaxSessionExpiry time.Duration
}

// The defaults are RabbitMQ's.
const (
	DefaultExchange         = "amq.topic"
	DefaultMaxSessionExpiry = 24 * time.Hour
)

// MaxSessionExpiry is the most that an operator may allow, since no queue takes a longer time.
const MaxSessionExpiry = 10 * 365 * 24 * time.Hour

// Web is MQTT over WebSockets, whose messages need not end where packets do.
var Web = front.Web{Subprotocols: []string{"mqtt", "mqttv3.1"}, Required: true, Cut: func(packets []byte) (int, bool) { return len(packets), false }}

// Serve starts to accept connections.
func (o Options) Serve(config front.Config) *front.Server {
	o.VHost, o.Exchange = cmp.Or(o.VHost, topology.DefaultVHost), cmp.Or(o.Exchange, DefaultExchange)
	o.MaxSessionExpiry = cmp.Or(o.MaxSessionExpiry, DefaultMaxSessionExpiry)
	return front.Serve(config, func(conn *front.Conn) { (&connection{Conn: conn, options: &o}).serve() })
}

// connection is one client's. Its parts say which goroutines they belong to.
type connection struct {
	*front.Conn
	options *Options
	// terms are set before anything else runs, and accepted once the CONNACK is sent.
	terms
	accepted atomic.Bool

	channel *broker.Channel
	release func() // gives up the client id
	will    *mqtt.Publish
	session session
	in      inbound
	out     outbound
}

// terms is what a client's CONNECT has settled.
type terms struct {
	version   mqtt.Version
	clientID  string
	digest    uint64 // of the client id, by which a message names its publisher
	maxPacket uint32 // that the client takes
}

const (
	// maxRequest bounds any packet but a publish, in bytes. A CONNECT may have a token besides.
	maxRequest = 128 << 10
	// publishOverhead is what a publish may take beyond the largest body, in bytes.
	publishOverhead = 64 << 10
	// maxReason bounds the text of a refusal, in bytes.
	maxReason = 1 << 10
)

func (c *connection) serve() {
	c.Curt = true
	err := aside(c.connect)
	for err == nil {
		err = c.next()
	}
	if !errors.Is(err, front.ErrGone) {
		c.Abort(err)
	}
	c.Leaving.Store(true)
	if c.Stop(); c.Core != nil {
		c.out.settlements.Flush()
		c.CloseCore()
		c.leave()
	}
	if c.release != nil {
		c.release()
	}
}

// aside runs what goes deep on a stack of its own. Go would leave the reader's at twice the size that an idle client needs.
func aside(do func() error) (err error) {
	var doing sync.WaitGroup
	doing.Go(func() { err = do() })
	doing.Wait()
	return err
}

// next does one packet. What has been put off is done before the reader waits, and before anything that could depend on it.
func (c *connection) next() error {
	h, body, err := c.read()
	if err != nil {
		return cmp.Or(c.catchUp(), err)
	}
	switch h.Type {
	case mqtt.TypePublish:
		err = c.publish(h.Flags, body)
	case mqtt.TypePubAck, mqtt.TypePubRec, mqtt.TypePubComp:
		err = c.acknowledge(h.Type, body)
	case mqtt.TypePubRel:
		err = c.takeRelease(body)
	default:
		if err = c.catchUp(); err == nil {
			return c.request(h.Type, body)
		}
		return err
	}
	if err != nil || c.in.stagedBytes > maxStagedBytes {
		return cmp.Or(c.catchUp(), err)
	}
	return nil
}

func (c *connection) request(t mqtt.Type, body []byte) error {
	switch {
	case t == mqtt.TypeSubscribe:
		return aside(func() error { return c.subscribe(body) })
	case t == mqtt.TypeUnsubscribe:
		return c.unsubscribe(body)
	case t == mqtt.TypeDisconnect:
		return c.disconnect(body)
	case t != mqtt.TypePingReq:
		return mqtt.Errorf(mqtt.ProtocolError, "a client may not send a %v here", t)
	case len(body) > 0:
		return mqtt.Errorf(mqtt.Malformed, "a PINGREQ has a body")
	}
	c.Out.Send(mqtt.PingResp)
	return nil
}

// catchUp does together what a burst of packets has asked of the cluster.
func (c *connection) catchUp() error {
	c.out.settlements.Flush()
	if err := c.releaseReceived(); err != nil {
		return err
	}
	return c.finishStaged()
}

// read returns a packet, whose body stays good until the next call.
func (c *connection) read() (h mqtt.Header, body []byte, err error) {
	for h, err = mqtt.ParseHeader(c.In.Bytes()); h.Size == 0 && err == nil; h, err = mqtt.ParseHeader(c.In.Bytes()) {
		if err = c.catchUp(); err == nil {
			err = c.Fill()
		}
		if err != nil {
			return h, nil, err
		}
	}
	most := maxRequest
	if c.Core == nil {
		most += c.MaxHandshakeFrame()
	} else if h.Type == mqtt.TypePublish {
		most = c.maxPublish()
	}
	switch size := h.Size + h.Length; {
	case err != nil:
		return h, nil, err
	case c.Closing():
		return h, nil, front.ErrGone
	case c.Core == nil && h.Type != mqtt.TypeConnect:
		return h, nil, mqtt.Errorf(mqtt.ProtocolError, "the first packet is a %v, expected CONNECT", h.Type)
	case size > most:
		return h, nil, mqtt.Errorf(mqtt.TooLarge, "a %v has %d bytes, expected at most %d", h.Type, size, most)
	case size > len(c.In.Bytes()):
		err = c.catchUp()
	}
	if err == nil {
		err = c.Admit(0)
	}
	if err == nil {
		c.In.Skip(h.Size)
		body, err = c.Take(h.Length)
	}
	return h, body, err
}

func (c *connection) maxPublish() int {
	return min(c.Broker().MaxMessageSize()+publishOverhead, mqtt.MaxLength)
}

// farewell is a CONNACK or a DISCONNECT, with the reason if the client has room for it.
func (c *connection) farewell(cause error) []byte {
	encode := func(properties mqtt.Properties) []byte {
		if c.accepted.Load() {
			return mqtt.AppendDisconnect([]byte{}, c.version, codeOf(cause), properties)
		}
		return mqtt.AppendConnAck([]byte{}, c.version, false, refusalOf(cause), properties)
	}
	reason := asText(cause.Error()[:min(len(cause.Error()), maxReason)])
	if packet := encode(mqtt.Properties{}.Add(mqtt.Value{Property: mqtt.ReasonString, Bytes: reason})); uint32(len(packet)) <= c.maxPacket {
		return packet
	}
	return encode(nil)
}

var codes = map[errs.Kind]mqtt.Code{
	errs.Forbidden: mqtt.NotAuthorized, errs.NotAllowed: mqtt.QuotaExceeded, errs.Overloaded: mqtt.Busy, errs.Failed: mqtt.Busy,
	errs.Disconnected: mqtt.Administrative, errs.Malformed: mqtt.Malformed,
}

// codeOf is the one place that gives an error its code.
func codeOf(err error) mqtt.Code {
	switch own, isOwn := errors.AsType[*mqtt.Error](err); {
	case isOwn:
		return own.Code
	case errors.Is(err, broker.ErrTakenOver):
		return mqtt.TakenOver
	case errors.Is(err, front.ErrShutdown):
		return mqtt.ShuttingDown
	case errors.Is(err, broker.ErrLoginExpired):
		return mqtt.ConnectTimeOver
	case errors.Is(err, broker.ErrNoMajority), errors.Is(err, broker.ErrIncarnationEnded):
		return mqtt.Busy
	}
	return cmp.Or(codes[errs.KindOf(err)], mqtt.ImplementationError)
}

// refusalOf keeps to the codes that a CONNACK may have.
func refusalOf(err error) mqtt.Code {
	code := codeOf(err)
	if code == mqtt.TakenOver || code == mqtt.ShuttingDown || code == mqtt.Administrative || code == mqtt.ConnectTimeOver || code == mqtt.Busy {
		return mqtt.Unavailable
	}
	return code
}
