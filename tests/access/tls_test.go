package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

type authority struct {
	pem string
	tls.Certificate
}

func newAuthority(t *testing.T) *authority {
	cert, key := (*authority)(nil).issue(t, "authority")
	return &authority{cert, must(tls.X509KeyPair([]byte(cert), []byte(key)))(t)}
}

// issue returns PEM texts. Without an authority the certificate is one itself.
func (a *authority) issue(t *testing.T, name string) (cert, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Tests"}}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: a == nil, BasicConstraintsValid: true,
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: private}
	if a != nil {
		signer = a.Certificate
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey))(t)),
		encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private))(t))
}

// secureNode is a single node with both TLS listeners.
type secureNode struct {
	*testing.T
	node              *testbed.Node
	ca                *authority
	amqps, https      string
	certFile, keyFile string
}

func startSecureNode(t *testing.T, flags ...string) secureNode {
	t.Parallel()
	ports := must(testbed.ReservePorts())(t)
	t.Cleanup(ports.Release)
	s := secureNode{T: t, ca: newAuthority(t), amqps: fmt.Sprint("127.0.0.1:", ports.Base), https: fmt.Sprint("127.0.0.1:", ports.Base+1)}
	cert, key := s.ca.issue(t, "first")
	s.certFile, s.keyFile = writeFile(t, "\ufeff"+strings.ReplaceAll(cert, "\n", "\r\n")), writeFile(t, key)
	cluster := ownCluster(t, 1, append(flags, "--amqps", s.amqps, "--https", s.https, "--tls-cert", s.certFile, "--tls-key", s.keyFile,
		"--tls-client-ca", writeFile(t, s.ca.pem), "--definitions", writeFile(t, `{
			"users": [{"name": "app"}, {"name": "CN=named,O=Tests"}],
			"permissions": [{"user": "app", "write": ".*"}, {"user": "CN=named,O=Tests"}]}`))...)
	check(t, cluster.StartAll())
	s.node = cluster.Node(0)
	return s
}

// client shows a certificate from the issuer, if there is one.
func (s secureNode) client(issuer *authority, name string) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(s.ca.Leaf)
	if issuer != nil {
		cert, key := issuer.issue(s.T, name)
		config.Certificates = []tls.Certificate{must(tls.X509KeyPair([]byte(cert), []byte(key)))(s.T)}
	}
	return config
}

func (s secureNode) asGuest(config *tls.Config) (*amqp.Connection, error) {
	return dial(s.T, "amqps://guest:guest@"+s.amqps, amqp.Config{TLSClientConfig: config})
}

func (s secureNode) asCertified(config *tls.Config) (*amqp.Connection, error) {
	return dial(s.T, "amqps://"+s.amqps, amqp.Config{TLSClientConfig: config, SASL: []amqp.Authentication{&amqp.ExternalAuth{}}})
}

func (s secureNode) askReady(config *tls.Config) error {
	web := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := web.Get("https://" + s.https + "/ready")
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		s.Errorf("/ready answered %s", response.Status)
	}
	return response.Body.Close()
}

func TestMessagesTravelOverTLSThroughARenewal(t *testing.T) {
	s := startSecureNode(t)
	check(t, s.askReady(s.client(nil, "")))
	ch := must(must(s.asGuest(s.client(nil, "")))(t).Channel())(t)
	served := func() string {
		connection := must(s.asGuest(s.client(nil, "")))(t)
		defer connection.Close()
		return connection.ConnectionState().PeerCertificates[0].Subject.CommonName
	}

	cert, key := s.ca.issue(t, "renewed")
	check(t, os.WriteFile(s.certFile, []byte(cert), 0o600))
	eventually(t, "the half-renewed pair was noticed", func() bool {
		return served() == "first" && strings.Contains(s.node.Log(), "keeping the TLS certificate in use")
	})
	check(t, os.WriteFile(s.keyFile, []byte(key), 0o600))
	eventually(t, "the renewed certificate was served", func() bool { return served() == "renewed" })

	body := slices.Repeat([]byte("0123456789"), 100_000)
	check(t, declare(ch, "q", nil))
	check(t, publish(ch, "", "q", amqp.Publishing{Body: body}))
	if got := receive(t, must(ch.Consume("q", "", true, false, false, false, nil))(t)); !slices.Equal(got.Body, body) {
		t.Errorf("got another body, of %d bytes", len(got.Body))
	}
	if errorOf(s.asCertified(s.client(s.ca, "app"))) == nil {
		t.Error("a certificate logged in without --tls-login-from")
	}
	check(t, s.node.Stop())
}

func TestExternalLogin(t *testing.T) {
	s := startSecureNode(t, "--tls-login-from", "common_name")
	ch := must(must(s.asCertified(s.client(s.ca, "app")))(t).Channel())(t)
	check(t, publish(ch, "", "k", amqp.Publishing{UserId: "app"}))
	for who, config := range map[string]*tls.Config{
		"no certificate": s.client(nil, ""), "an unknown user": s.client(s.ca, "nobody"), "another authority": s.client(newAuthority(t), "app"),
	} {
		if errorOf(s.asCertified(config)) == nil {
			t.Errorf("a client with %s logged in", who)
		}
	}
}

func TestRequiredClientCertificates(t *testing.T) {
	s := startSecureNode(t, "--tls-require-client-cert", "--tls-login-from", "distinguished_name")
	must(s.asCertified(s.client(s.ca, "named")))(t)
	must(s.asGuest(s.client(s.ca, "anyone")))(t)
	check(t, s.askReady(s.client(s.ca, "anyone")))
	if errorOf(s.asGuest(s.client(nil, ""))) == nil || s.askReady(s.client(nil, "")) == nil {
		t.Error("a client without a certificate got in")
	}
	eventually(t, "the refusal was logged", func() bool { return strings.Contains(s.node.Log(), "refused a TLS handshake") })
}

func TestALinkSpeaksTLS(t *testing.T) {
	s := startSecureNode(t, "--tls-login-from", "common_name")
	cert, key := s.ca.issue(t, "app")
	trusted := "?cacertfile=" + writeFile(t, s.ca.pem)
	cases := map[string]string{
		trusted: "running",
		trusted + "&auth_mechanism=external&certfile=" + writeFile(t, cert) + "&keyfile=" + writeFile(t, key): "running",
		"?verify=verify_none": "running",
		"":                    "unknown authority",
		trusted + "&server_name_indication=other.test": "other.test",
		"?cacertfile=" + t.TempDir():                   "is not a PEM file",
	}
	for query, want := range cases {
		must(s.node.Ask("links", "set", "shovel", "s", fmt.Sprintf(`{"src-uri":"amqp://","src-queue":"q","dest-uri":"amqps://%s%s"}`, s.amqps, query)))(t)
		eventually(t, query+" gives "+want, func() bool { return strings.Contains(must(s.node.Ask("links"))(t), want) })
		must(s.node.Ask("links", "delete", "shovel", "s"))(t)
		eventually(t, "its connections close", func() bool { return !strings.Contains(must(s.node.Ask("connections"))(t), "Shovel") })
	}
}
