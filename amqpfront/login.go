package amqpfront

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// login is a client's credentials, ready to be checked.
type login func(context.Context, *auth.Gate) (*auth.Principal, error)

// secure completes the TLS handshake, if there is one, so that its failure can be logged.
func (h *handshake) secure() bool {
	socket, ok := h.conn.socket.(*tls.Conn)
	if !ok {
		return true
	}
	err := socket.Handshake()
	if err != nil && !errors.Is(err, io.EOF) { // A health check hangs up without a word.
		h.conn.log("refused a TLS handshake", "reason", err)
	}
	state := socket.ConnectionState()
	d := &activity.TLS{Protocol: tls.VersionName(state.Version), Cipher: tls.CipherSuiteName(state.CipherSuite)}
	if len(state.PeerCertificates) > 0 {
		d.Subject, d.Issuer = certs.DistinguishedName(state.PeerCertificates[0].RawSubject), certs.DistinguishedName(state.PeerCertificates[0].RawIssuer)
	}
	if name := h.conn.server.config.CertifiedName; name != nil && len(state.VerifiedChains) > 0 {
		h.certified = name(state.VerifiedChains[0][0])
	}
	h.listing.TLS = d
	return err == nil
}

// mechanisms lists what this client may log in with.
func (h *handshake) mechanisms() string {
	if h.certified != "" {
		return "PLAIN AMQPLAIN EXTERNAL"
	}
	return "PLAIN AMQPLAIN"
}

// readLogin reads a SASL response. A malformed one gives empty credentials, which fail the login.
func (h *handshake) readLogin(mechanism string, response []byte) (login, error) {
	var user, password string
	from := auth.Origin{Address: h.listing.Peer, Protocol: h.listing.Protocol}
	switch {
	case mechanism == "PLAIN": // authorisation identity, user and password, separated by zero bytes
		if parts := strings.Split(string(response), "\x00"); len(parts) == 3 {
			user, password = parts[1], parts[2]
		}
	case mechanism == "AMQPLAIN":
		fields, _ := amqp.DecodeTable(response)
		user, _ = fields["LOGIN"].(string)
		password, _ = fields["PASSWORD"].(string)
	case mechanism == "EXTERNAL" && h.certified != "":
		return func(ctx context.Context, gate *auth.Gate) (*auth.Principal, error) {
			return gate.LoginCertified(ctx, h.certified, from)
		}, nil
	default:
		return nil, frame.Errorf(frame.CommandInvalid, "unknown authentication mechanism '%s'", mechanism)
	}
	return func(ctx context.Context, gate *auth.Gate) (*auth.Principal, error) {
		return gate.Login(ctx, user, password, from)
	}, nil
}

// authenticate sets the principal, unless the node gets no lease and so may not know the latest passwords.
// That refusal waits for connection.open, because clients take any earlier one for a wrong password.
func (h *handshake) authenticate(try login) (err error) {
	c, core := h.conn, h.conn.server.config.Broker
	h.deadline.Stop()
	defer h.deadline.Reset(handshakeTimeout)
	ctx, cancel := context.WithTimeout(c.ctx, admissionTimeout)
	defer cancel()
	if core.AwaitLease(ctx) == nil {
		h.principal, err = try(c.ctx, core.Gate())
	}
	return err
}

func addressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String()) // Every listener is TCP.
	return parsed
}
