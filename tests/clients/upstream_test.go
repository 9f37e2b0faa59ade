//go:build clients

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const upstream = "github.com/rabbitmq/amqp091-go"

// upstreamFiles hold the integration tests that need nothing but AMQP_URL. The third such file,
// recovery_test.go, is left out: its tests cut connections through a management API at the fixed
// address localhost:15672. The library's other tests, those of TLS included, never reach a broker.
var upstreamFiles = []string{"connection_test.go", "integration_test.go"}

// leftOut says why a test in upstreamFiles does not run. All the others pass on RabbitMQ 4.2.5.
var leftOut = map[string]string{
	"TestMain": "is not a test",
	"TestConnection_Close_WhenMemoryAlarmIsActive": "needs rabbitmqctl; TestTrefoilWatermarks in tests/conformance closes a blocked client",
}

// TestAmqp091Go runs the library's tests where they lie in the module cache.
func TestAmqp091Go(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", upstream).Output()
	if err != nil {
		t.Fatalf("find %s: %v", upstream, err)
	}
	var names []string
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	for _, file := range upstreamFiles {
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

	urls, _ := startBroker(t)
	cmd := exec.Command("go", "test", "-tags=integration", "-count=1", "-v", "-timeout=5m",
		"-run=^("+strings.Join(names, "|")+")$", upstream)
	cmd.Env = append(os.Environ(), "AMQP_URL="+urls[0])
	output, err := cmd.CombinedOutput()
	passed := strings.Count(string(output), "\n--- PASS: ")
	if err != nil || passed != len(names) {
		t.Fatalf("%d of %d passed: %v\n%s", passed, len(names), err, output)
	}
	t.Logf("all %d passed", passed)
}
