package secure

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"
)

// A real client stops at the server's key, so only these clients test the server's own check.
func TestServerAdmitsOnlyHoldersOfTheSecret(t *testing.T) {
	ours, err := NewIdentity("the secret of this cluster")
	if err != nil {
		t.Fatal(err)
	}
	theirs, err := NewIdentity("the secret of another cluster")
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()

	present := func(certificates ...tls.Certificate) error {
		raw, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer raw.Close()
		accepted, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		done := make(chan struct{})
		go func() {
			defer close(done)
			// Only the server's verdict matters.
			_ = tls.Client(raw, &tls.Config{InsecureSkipVerify: true, Certificates: certificates}).Handshake()
		}()
		_, err = ours.Server(t.Context(), accepted)
		<-done
		return err
	}
	right, wrong := ours.config.Certificates[0], theirs.config.Certificates[0]
	if err := present(right); err != nil {
		t.Errorf("the right key: %v", err)
	}
	if err := present(wrong); !errors.Is(err, ErrWrongSecret) {
		t.Errorf("another key: %v", err)
	}
	if present() == nil {
		t.Error("admitted a client without a certificate")
	}
	if present(tls.Certificate{Certificate: right.Certificate, PrivateKey: wrong.PrivateKey}) == nil {
		t.Error("admitted a client that has our certificate but not its key")
	}
}
