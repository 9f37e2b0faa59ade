package front

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/auth/oauth"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Handshake is what is known of a client before its connection is open.
type Handshake struct {
	// Listing has the addresses and the TLS. The front fills in the rest before Authenticate and Connect.
	Listing activity.Connection
	// Certified is the user that the client's certificate names, if certificates may log in.
	Certified string
	// ClientID is set before Connect by a protocol that has them.
	ClientID string
	deadline *time.Timer
}

// Credentials are a client's claim to be a user: its certificate, or else a name and a password, which may be a token.
type Credentials struct {
	Certificate    bool
	User, Password string
}

// Guest is who a client that names no user logs in as.
var Guest = Credentials{User: topology.GuestName, Password: topology.GuestName}

// Plain reads a response of the SASL mechanism PLAIN: an authorisation identity, a user and a password,
// separated by zero bytes. A malformed one gives empty credentials, which fail the login.
func Plain(response []byte) Credentials {
	if parts := strings.Split(string(response), "\x00"); len(parts) == 3 {
		return Credentials{User: parts[1], Password: parts[2]}
	}
	return Credentials{}
}

const (
	// handshakeTimeout bounds the time from accepting a socket to its login, and from there to Connect.
	handshakeTimeout = 10 * time.Second
	// admissionTimeout is how long a login or Connect waits for the node's lease before it is refused.
	admissionTimeout = 8 * time.Second
	// handshakeFrameMax bounds the frames of a client that has not logged in, in bytes, besides a token.
	handshakeFrameMax = 8 << 10
)

// introduce completes the TLS handshake, if there is one, so that its failure can be logged.
func (c *Conn) introduce() bool {
	c.deadline = time.AfterFunc(handshakeTimeout, func() {
		c.Log("closing a connection that did not finish its handshake")
		c.HangUp()
	})
	c.Listing.Peer, c.Listing.Local = addressOf(c.socket.RemoteAddr()), addressOf(c.socket.LocalAddr())
	if socket, ok := c.socket.(*tls.Conn); ok {
		if err := socket.Handshake(); err != nil {
			if !errors.Is(err, io.EOF) { // A health check hangs up without a word.
				c.Log("refused a TLS handshake", "reason", err)
			}
			return false
		}
	}
	if socket, ok := c.socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		c.describeTLS(socket.ConnectionState())
	}
	return true
}

func (c *Conn) describeTLS(state tls.ConnectionState) {
	d := &activity.TLS{Protocol: tls.VersionName(state.Version), Cipher: tls.CipherSuiteName(state.CipherSuite)}
	if len(state.PeerCertificates) > 0 {
		d.Subject, d.Issuer = certs.DistinguishedName(state.PeerCertificates[0].RawSubject), certs.DistinguishedName(state.PeerCertificates[0].RawIssuer)
	}
	if name := c.server.config.CertifiedName; name != nil && len(state.VerifiedChains) > 0 {
		c.Certified = name(state.VerifiedChains[0][0])
	}
	c.Listing.TLS = d
}

// MaxHandshakeFrame bounds the frames of a client that has not logged in, in bytes.
func (c *Conn) MaxHandshakeFrame() int {
	if c.Broker().Gate().TakesTokens() {
		return handshakeFrameMax + oauth.MaxTokenBytes
	}
	return handshakeFrameMax
}

// Authenticate fails with broker.ErrNoMajority if the node gets no lease, and so may not know the latest passwords.
func (c *Conn) Authenticate(who Credentials) (*auth.Principal, error) {
	c.deadline.Stop()
	defer c.deadline.Reset(handshakeTimeout)
	ctx, cancel := context.WithTimeout(c.ctx, admissionTimeout)
	defer cancel()
	if err := c.Broker().AwaitLease(ctx); err != nil {
		return nil, err
	}
	from := auth.Origin{Address: c.Listing.Peer, Protocol: c.Listing.Protocol}
	if who.Certificate {
		return c.Broker().Gate().LoginCertified(c.ctx, c.Certified, from)
	}
	return c.Broker().Gate().Login(c.ctx, who.User, who.Password, from)
}

// Connect opens a vhost. Open must follow.
func (c *Conn) Connect(principal *auth.Principal, vhost string) (*broker.Conn, error) {
	c.deadline.Stop()
	ctx, cancel := context.WithTimeout(c.ctx, admissionTimeout)
	defer cancel()
	return c.Broker().Connect(ctx, principal, vhost, broker.ConnInfo{Listing: c.Listing, Bytes: &c.bytes, ClientID: c.ClientID})
}

func addressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String()) // Every listener is TCP.
	return parsed
}
