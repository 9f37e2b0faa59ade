package node

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/certs"
)

// TLS describes the encrypted listeners for clients. The zero value has none.
type TLS struct {
	AMQP, HTTP string // addresses, each of which may be empty
	certs.Files
	// LoginFrom is a key of certs.Namers, or empty if certificates cannot log in.
	LoginFrom string
}

func (t TLS) check(otherListeners bool) error {
	switch {
	case t.AMQP == "" && t.HTTP == "" && !otherListeners:
		return errors.New("a --tls flag is set, but nothing listens with TLS: add --amqps or --https, such as --amqps :5671")
	case t.Cert == "" || t.Key == "":
		return errors.New("listeners with TLS, such as --amqps and --https, need --tls-cert and --tls-key")
	case t.ClientCA == "" && (t.RequireClientCert || t.LoginFrom != ""):
		return errors.New("client certificates cannot be checked without --tls-client-ca")
	case t.LoginFrom != "" && certs.Namers[t.LoginFrom] == nil:
		return fmt.Errorf("--tls-login-from is %q: choose one of %s", t.LoginFrom, strings.Join(slices.Sorted(maps.Keys(certs.Namers)), ", "))
	}
	return nil
}

func (n *Node) listenWithTLS() (err error) {
	config := n.config.TLS
	if config == (TLS{}) && !n.config.Protocols.anySecure() {
		return nil
	}
	if err := config.check(n.config.Protocols.anySecure()); err != nil {
		return err
	}
	if n.certificates, err = certs.Load(config.Files, n.logger); err != nil {
		return err
	}
	if n.listeners.amqps, err = n.openWithTLS("--amqps", config.AMQP); err != nil {
		return err
	}
	n.listeners.https, err = n.openWithTLS("--https", config.HTTP)
	return err
}

// RereadCertificates takes up renewed TLS files at once.
func (n *Node) RereadCertificates() {
	if n.certificates != nil {
		n.certificates.Reread()
	}
}

// openWithTLS returns nil for an empty address.
func (n *Node) openWithTLS(flag, address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := n.open(flag, address)
	if err != nil {
		return nil, err
	}
	n.logger.Info("listening with TLS", strings.TrimPrefix(flag, "--"), listener.Addr(), "expires", n.certificates.NotAfter())
	return tls.NewListener(listener, n.certificates.Config()), nil
}
