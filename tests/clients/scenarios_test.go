//go:build clients

package clients

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// A scenario gets the URLs of the nodes as arguments and exits with 0 if all went well. When it
// prints killRequest, the first node is killed, and a line on its standard input says that this is done.
const killRequest = "kill the first node"

// scenarioLimit ends a scenario that hangs. A sound one takes well under a minute.
const scenarioLimit = 4 * time.Minute

func TestCeleryOnDefaultQueues(t *testing.T) {
	runScenario(t, []string{"QUEUE_TYPE=classic"}, python(t), "celery_client.py")
}

func TestCeleryOnQuorumQueues(t *testing.T) {
	runScenario(t, []string{"QUEUE_TYPE=quorum"}, python(t), "celery_client.py")
}

func TestPika(t *testing.T) { runScenario(t, nil, python(t), "pika_client.py") }

func TestAmqplib(t *testing.T) { runScenario(t, nil, "node", "amqplib_client.js") }

func TestRhea(t *testing.T) { runScenario(t, nil, "node", "rhea_client.js") }

func TestStreamJSClient(t *testing.T) { runScenario(t, nil, "node", "stream_client.js") }

func TestMQTTJS(t *testing.T) { runScenario(t, nil, "node", "mqtt_client.js") }

func TestStompJS(t *testing.T) { runScenario(t, nil, "node", "stomp_client.js") }

func TestMosquitto(t *testing.T) {
	if _, err := exec.LookPath("mosquitto_rr"); err != nil {
		t.Skip("install Debian's mosquitto-clients")
	}
	runScenario(t, nil, "bash", "mosquitto_client.sh")
}

func TestQpidProton(t *testing.T) {
	const system = "/usr/bin/python3"
	if exec.Command(system, "-c", "import proton").Run() != nil {
		t.Skip("install Debian's python3-qpid-proton")
	}
	runScenario(t, nil, system, "proton_client.py")
}

func python(t *testing.T) string {
	path := os.Getenv("CLIENTS_PYTHON")
	if path == "" {
		t.Fatal("CLIENTS_PYTHON is not set: start these tests with tests/clients/run")
	}
	return path
}

// startBroker returns the URLs of the nodes under test, and a function that kills the first if it is ours.
func startBroker(t *testing.T) (urls []string, killFirst func()) {
	if given := os.Getenv("AMQP_URLS"); given != "" {
		return strings.Split(given, ","), func() {}
	}
	cluster := startCluster(t)
	for variable, listener := range map[string]testbed.Listener{
		"STREAM_ADDRESSES": testbed.Stream, "MQTT_ADDRESSES": testbed.MQTT, "WEB_MQTT_ADDRESSES": testbed.WebMQTT, "WEB_STOMP_ADDRESSES": testbed.WebSTOMP,
	} {
		var addresses []string
		for _, node := range cluster.Nodes() {
			addresses = append(addresses, node.Address(listener))
		}
		t.Setenv(variable, strings.Join(addresses, ","))
	}
	return cluster.URLs(), cluster.Node(0).Kill
}

func startCluster(t *testing.T) *testbed.Cluster {
	cluster, err := testbed.Start(3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, node := range cluster.Nodes() {
			if t.Failed() {
				t.Logf("output of %s:\n%s", node.Name(), node.Log())
			}
		}
		cluster.Close()
	})
	return cluster
}

func runScenario(t *testing.T, env []string, interpreter, program string) {
	urls, killFirst := startBroker(t)
	ctx, cancel := context.WithTimeout(t.Context(), scenarioLimit)
	defer cancel()

	cmd := exec.CommandContext(ctx, interpreter, append([]string{program}, urls...)...)
	cmd.Dir = "scenarios"
	cmd.Env = append(append(os.Environ(), "PYTHONUNBUFFERED=1", "PYTHONDONTWRITEBYTECODE=1"), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that a hung scenario's workers end with it
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	answers, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}

	asked := false
	for lines := bufio.NewScanner(output); lines.Scan(); {
		t.Log(lines.Text())
		if lines.Text() == killRequest {
			asked = true
			killFirst()
			fmt.Fprintln(answers, "done")
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%s: %v", program, err)
	}
	if !asked {
		t.Fatalf("%s ended before it had a node killed", program)
	}
}
