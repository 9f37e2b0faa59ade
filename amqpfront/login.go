package amqpfront

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"strings"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// attempt is a login that has yet to be judged.
type attempt func(context.Context, *auth.Gate) (*topology.User, error)

// mechanisms lists what this client may log in with.
func (c *connection) mechanisms() string {
	if c.certifiedName() != "" {
		return "PLAIN AMQPLAIN EXTERNAL"
	}
	return "PLAIN AMQPLAIN"
}

// certifiedName is the user that the client's certificate names, if certificates may log in.
func (c *connection) certifiedName() string {
	secure, ok := c.socket.(*tls.Conn)
	if !ok || c.server.config.CertifiedName == nil {
		return ""
	}
	if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
		return c.server.config.CertifiedName(chains[0][0])
	}
	return ""
}

// readAttempt reads a SASL response. A malformed one gives empty credentials, which fail the login.
func (c *connection) readAttempt(mechanism string, response []byte) (attempt, error) {
	var user, password string
	from := addressOf(c.socket.RemoteAddr()).Addr()
	switch certified := c.certifiedName(); {
	case mechanism == "PLAIN": // authorisation identity, user and password, separated by zero bytes
		if parts := strings.Split(string(response), "\x00"); len(parts) == 3 {
			user, password = parts[1], parts[2]
		}
	case mechanism == "AMQPLAIN":
		fields, _ := amqp.DecodeTable(response)
		user, _ = fields["LOGIN"].(string)
		password, _ = fields["PASSWORD"].(string)
	case mechanism == "EXTERNAL" && certified != "":
		return func(ctx context.Context, gate *auth.Gate) (*topology.User, error) {
			return gate.LoginCertified(ctx, certified, from)
		}, nil
	default:
		return nil, frame.Errorf(frame.CommandInvalid, "unknown authentication mechanism '%s'", mechanism)
	}
	return func(ctx context.Context, gate *auth.Gate) (*topology.User, error) {
		return gate.Login(ctx, user, password, from)
	}, nil
}

// judge sets c.user, unless the node gets no lease and so may not know the latest passwords. That
// refusal waits for connection.open, because clients take any earlier one for a wrong password.
func (c *connection) judge(try attempt) (err error) {
	c.deadline = never
	ctx, cancel := context.WithTimeout(c.ctx, admissionTimeout)
	defer cancel()
	var user *topology.User
	c.unlocked(func() {
		if c.broker.AwaitLease(ctx) == nil {
			user, err = try(c.ctx, c.broker.Gate())
		}
	})
	c.user, c.deadline = user, min(c.deadline, c.now+handshakeTimeout)
	return err
}

// secure completes the TLS handshake, if there is one, so that its failure can be logged.
func (c *connection) secure() error {
	socket, ok := c.socket.(*tls.Conn)
	if !ok {
		return nil
	}
	err := socket.Handshake()
	if err != nil && !errors.Is(err, io.EOF) { // A health check hangs up without a word.
		c.log("refused a TLS handshake", "reason", err)
	}
	return err
}

// closeSocket does not wait for the last words of TLS, which a client that does not read holds up.
func (c *connection) closeSocket() {
	if _, ok := c.socket.(*tls.Conn); ok {
		c.server.tasks.Go(func() { c.socket.Close() })
		return
	}
	c.socket.Close()
}
