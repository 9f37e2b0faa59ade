//go:build clients

package clients

import (
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const upstream = "github.com/rabbitmq/amqp091-go"

// leftOut says why a test in the files below does not run. The library's other files, those of TLS
// included, need no broker.
var leftOut = map[string]string{
	"TestMain": "is not a test",
	"TestConnection_Close_WhenMemoryAlarmIsActive": "needs rabbitmqctl; TestTrefoilWatermarks in tests/conformance closes a blocked client",
}

// racySubtests hang now and then on a busy machine, with RabbitMQ too: the library reopens the
// channel while the call that failed still waits, and that call takes the channel.open-ok.
const racySubtests = "TestChannelRecoveryRestoresQosInEveryTopologyRecoveryMode/.*/ChannelError"

func TestAmqp091Go(t *testing.T) {
	urls, _ := startBroker(t)
	runUpstream(t, urls[0], "connection_test.go", "integration_test.go")
}

// The recovery tests cut their connections through a management API that they expect on
// localhost:15672. They run only if that port is free, so that they reach no other broker.
func TestAmqp091GoRecovery(t *testing.T) {
	if os.Getenv("AMQP_URLS") != "" {
		t.Skip("needs the management API of its own cluster")
	}
	cluster := startCluster(t)
	api := &url.URL{Scheme: "http", Host: cluster.Node(1).Address(testbed.HTTP)}
	proxy := &http.Server{Handler: httputil.NewSingleHostReverseProxy(api)}
	defer proxy.Close()
	for _, address := range []string{"127.0.0.1:15672", "[::1]:15672"} {
		listener, err := net.Listen("tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			t.Skipf("%s is in use: stop what listens there", address)
		}
		if err == nil { // A machine may lack IPv6.
			go func() { _ = proxy.Serve(listener) }()
		}
	}
	runUpstream(t, cluster.Node(0).URL(), "recovery_test.go")
}

// runUpstream runs the tests in these files where they lie in the module cache.
func runUpstream(t *testing.T, brokerURL string, files ...string) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", upstream).Output()
	if err != nil {
		t.Fatalf("find %s: %v", upstream, err)
	}
	var names []string
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	for _, file := range files {
		source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), file))
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			if leftOut[match[1]] == "" {
				names = append(names, match[1])
			}
		}
	}

	cmd := exec.Command("go", "test", "-tags=integration", "-count=1", "-v", "-timeout=5m", "-skip="+racySubtests,
		"-run=^("+strings.Join(names, "|")+")$", upstream)
	cmd.Env = append(os.Environ(), "AMQP_URL="+brokerURL)
	output, err := cmd.CombinedOutput()
	passed := strings.Count(string(output), "\n--- PASS: ")
	skipped := strings.Count(string(output), "\n--- SKIP: ") // One recovery test skips when it loses a race of its own making.
	if err != nil || passed+skipped != len(names) || skipped > 1 {
		t.Fatalf("%d of %d passed: %v\n%s", passed, len(names), err, output)
	}
	t.Logf("%d passed and %d skipped", passed, skipped)
}
