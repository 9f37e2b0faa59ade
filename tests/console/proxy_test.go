package console

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func (b broker) freeAddress() string {
	ports, err := testbed.ReservePorts()
	b.must(err)
	b.Cleanup(ports.Release)
	return fmt.Sprint("127.0.0.1:", ports.Base)
}

func (b broker) write(name string, content []byte) string {
	path := filepath.Join(b.TempDir(), name)
	b.must(os.WriteFile(path, content, 0o600))
	return path
}

// purgeAt logs in at a site, and changes something whose path has slashes to lose.
func (p tab) purgeAt(site string) {
	p.api(http.MethodPut, "users/ops", `{"password": "secret", "tags": "administrator"}`)
	p.api(http.MethodPut, "permissions/%2F/ops", `{"configure": ".*", "write": ".*", "read": ".*"}`)
	p.queue("a/b", nil)
	p.publish("", "a/b", bodies("one")...)
	p.do(chromedp.Navigate(site))
	p.submitLogin("ops", "secret")
	p.click("main a", "a/b")
	p.seesOnly(".preview", "one")
	p.click("button", "Purge")
	p.click("dialog button", "Purge")
	p.sees(".toasts", "Purged the queue.")
	p.awaitReady("a/b", 0)
}

func TestTheConsoleOverHTTPS(t *testing.T) {
	p := open(t, 1)
	lender := httptest.NewTLSServer(nil) // Only its certificate is used.
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	p.must(err)
	address, node := p.freeAddress(), p.cluster.Node(0)
	node.Flags = []string{
		"--https", address,
		"--tls-cert", p.write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})),
		"--tls-key", p.write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
	p.do(chromedp.Navigate("about:blank"))
	p.must(node.Stop())
	p.must(p.cluster.StartAll())
	p.connect()
	p.purgeAt("https://" + address + "/")
}

// The browser takes mq.test for a site that is not local, and so sends no Sec-Fetch-Site over plain HTTP.
func TestTheConsoleBehindNginxWithAPrefix(t *testing.T) {
	if _, err := exec.LookPath("nginx"); err != nil {
		t.Skip("this test needs nginx")
	}
	p := open(t, 1)
	address := p.freeAddress()
	config := p.write("nginx.conf", fmt.Appendf(nil, `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
		http {
			access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			server { listen %s; location /mq/ { proxy_pass %s/; } }
		}`, address, p.site()))
	nginx := exec.CommandContext(t.Context(), "nginx", "-e", "stderr", "-p", filepath.Dir(config), "-c", config)
	nginx.Stderr = t.Output()
	p.must(nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() }) // The test's end has killed it.
	p.eventually(func() string {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err.Error()
		}
		conn.Close()
		return ""
	})
	_, port, _ := net.SplitHostPort(address)
	p.purgeAt("http://mq.test:" + port + "/mq/")
}
