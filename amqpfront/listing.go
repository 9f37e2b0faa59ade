package amqpfront

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/certs"
)

// introduction is what a client said of itself. Only listings read it.
type introduction struct {
	mechanism   string
	properties  []byte
	connectedAt time.Time
}

func (c *connection) introduce(mechanism string, properties amqp.Table) {
	c.introduction = introduction{mechanism, encodeFields(properties), time.Now()}
}

// maxListedArguments bounds the bytes kept to show one consumer's arguments. Larger ones still apply.
const maxListedArguments = 1 << 10

func listedArguments(arguments amqp.Table) []byte {
	if fields := encodeFields(arguments); len(fields) <= maxListedArguments {
		return fields
	}
	return nil
}

func encodeFields(table amqp.Table) []byte {
	if len(table) == 0 {
		return nil
	}
	const lengthBytes = 4
	return amqp.AppendTable(nil, table)[lengthBytes:]
}

// Connections lists the open connections with their channels and consumers.
func (s *Server) Connections() []activity.Connection {
	var all []activity.Connection
	s.each(func(c *connection) {
		if c.state == running {
			all = append(all, c.describe())
		}
	})
	return all
}

// CloseConnections ends the selected connections with 320 and this reason.
func (s *Server) CloseConnections(selection activity.Selection, reason string) {
	forced := frame.Errorf(frame.ConnectionForced, "%s", reason)
	s.each(func(c *connection) {
		if c.state == running && selection.Includes(c.client.Owner(), c.client.User()) {
			c.abort(forced, 0)
		}
	})
}

func (c *connection) describe() activity.Connection {
	d := activity.Connection{
		Owner: c.client.Owner(), User: c.client.User(), VHost: c.client.VHost(),
		Peer: addressOf(c.socket.RemoteAddr()), Local: addressOf(c.socket.LocalAddr()), TLS: describeTLS(c.socket),
		Mechanism: c.introduction.mechanism, Properties: c.introduction.properties, ConnectedAt: c.introduction.connectedAt,
		ChannelMax: c.channelMax, FrameMax: c.frameMax, Heartbeat: c.heartbeat,
		Blocked: c.blocked, BytesReceived: c.input.bytes.Load(), BytesSent: c.bytesSent,
	}
	for _, ch := range c.channels {
		d.Channels = append(d.Channels, ch.describe())
	}
	slices.SortFunc(d.Channels, func(a, b activity.Channel) int { return cmp.Compare(a.Number, b.Number) })
	return d
}

func addressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String()) // Every listener is TCP.
	return parsed
}

func describeTLS(socket net.Conn) *activity.TLS {
	secure, ok := socket.(interface{ ConnectionState() tls.ConnectionState })
	if !ok {
		return nil
	}
	state := secure.ConnectionState()
	d := &activity.TLS{Protocol: tls.VersionName(state.Version), Cipher: tls.CipherSuiteName(state.CipherSuite)}
	if len(state.PeerCertificates) > 0 {
		d.Subject, d.Issuer = certs.DistinguishedName(state.PeerCertificates[0].RawSubject), certs.DistinguishedName(state.PeerCertificates[0].RawIssuer)
	}
	return d
}

func (ch *channel) describe() activity.Channel {
	d := activity.Channel{
		Number: ch.number, Confirms: ch.confirms.selected, Transactional: ch.tx != nil,
		Prefetch: ch.consumerPrefetch, GlobalPrefetch: ch.channelPrefetch,
		Unacknowledged: ch.unacked.len(), Traffic: ch.traffic,
	}
	if ch.confirms.selected {
		d.Unconfirmed = ch.confirms.unanswered.len()
	}
	if ch.tx != nil {
		d.UncommittedPublishes, d.UncommittedAcks = len(ch.tx.publishes), len(ch.tx.claims)
	}
	for _, consumer := range ch.consumers {
		if s := consumer.source; s != nil {
			d.Consumers = append(d.Consumers, activity.Consumer{
				Tag: consumer.tag, Queue: s.queue.ID, ID: consumer.id, NoAck: consumer.noAck, Exclusive: consumer.exclusive,
				Prefetch: consumer.prefetch, Timeout: s.timeout, Arguments: consumer.arguments,
			})
		}
	}
	slices.SortFunc(d.Consumers, func(a, b activity.Consumer) int { return cmp.Compare(a.Tag, b.Tag) })
	return d
}
