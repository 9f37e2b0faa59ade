// Package secure makes TLS 1.3 connections on which both ends have proved that they hold the
// cluster secret. Every node derives the same Ed25519 key from it and accepts no other, so there
// is no authority, and names and dates in certificates mean nothing. Read identity.go first.
package secure

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"net"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/secret"
)

// ErrWrongSecret means that the two ends hold different secrets.
var ErrWrongSecret = errors.New("the other end has a different cluster secret")

// Identity is the proof of one secret. It never changes.
type Identity struct {
	config *tls.Config
}

func keyOf(clusterSecret string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(secret.Key(clusterSecret, "rpc"))
}

// NewIdentity derives the key and its certificate. The other end may also prove one of the other secrets.
func NewIdentity(clusterSecret string, others ...string) (*Identity, error) {
	key := keyOf(clusterSecret)
	public := key.Public().(ed25519.PublicKey)
	accepted := []ed25519.PublicKey{public}
	for _, other := range others {
		accepted = append(accepted, keyOf(other).Public().(ed25519.PublicKey))
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		return nil, fmt.Errorf("make the node's certificate: %w", err)
	}
	return &Identity{config: &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		NextProtos:                  []string{"h2"},
		Certificates:                []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:                  tls.RequireAnyClientCert,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		// This skips only the chain, name and dates. The handshake still checks that the other
		// end can sign with the key in its certificate, and VerifyConnection that it is ours.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 ||
				!slices.ContainsFunc(accepted, func(k ed25519.PublicKey) bool { return k.Equal(state.PeerCertificates[0].PublicKey) }) {
				return ErrWrongSecret
			}
			return nil
		},
	}}, nil
}

// Client shakes hands as the end that dialled. It closes raw if it fails, or else when ctx ends.
func (i *Identity) Client(ctx context.Context, raw net.Conn) (*Conn, error) {
	return i.shakeHands(ctx, raw, tls.Client)
}

// Server is Client for the end that accepted.
func (i *Identity) Server(ctx context.Context, raw net.Conn) (*Conn, error) {
	return i.shakeHands(ctx, raw, tls.Server)
}

func (i *Identity) shakeHands(ctx context.Context, raw net.Conn, role func(net.Conn, *tls.Config) *tls.Conn) (*Conn, error) {
	s := newSocket(raw)
	encrypted := role(s, i.config)
	c := &Conn{Conn: encrypted, socket: s}
	c.ctx, c.cancel = context.WithCancel(ctx)
	context.AfterFunc(c.ctx, func() { _ = raw.Close() })
	err := encrypted.Handshake()
	if err == nil {
		return c, nil
	}
	_ = c.Close()
	// The client sees our key first, so all that a server learns is its alert, which has no
	// exported type.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Err.Error() == badCertificate.Error() {
		return nil, ErrWrongSecret
	}
	return nil, err
}

const badCertificate = tls.AlertError(42)
