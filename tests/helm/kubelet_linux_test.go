package helm

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const (
	chart, name = "../../deploy/helm/trefoil", "mq-trefoil"
	patience    = time.Minute
)

type manifest struct {
	Kind string
	Data map[string]string
	Spec struct {
		Replicas int
		Template struct {
			Spec struct {
				Containers     []container
				InitContainers []container `yaml:"initContainers"`
			}
		}
	}
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        map[string]map[string]any `yaml:"valueFrom"`
	}
	Ports     []port
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
	Lifecycle struct {
		PreStop struct{ Exec struct{ Command []string } } `yaml:"preStop"`
	}
}

type port struct {
	Name   string
	Number int `yaml:"containerPort"`
}

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func helm(t *testing.T, args ...string) []byte {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		t.Skip("helm is not installed")
	}
	output, err := exec.Command("helm", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("helm %q: %v: %s", args, err, output)
	}
	return output
}

// kubelet runs a release's pods.
type kubelet struct {
	t         *testing.T
	root, net string
	objects   map[string]manifest // by kind
	pods      []*testbed.Process
}

func newKubelet(t *testing.T) *kubelet {
	k := &kubelet{t: t, root: t.TempDir(), net: fmt.Sprintf("127.%d.%d.", 1+rand.N(254), rand.N(256))}
	t.Cleanup(func() {
		for i, pod := range k.pods {
			if pod.Kill(); t.Failed() {
				log, _ := os.ReadFile(filepath.Join(k.root, fmt.Sprint(i, ".log")))
				t.Logf("the log of pod %d ends:\n%s", i, log[max(0, len(log)-3000):])
			}
		}
	})
	return k
}

// apply runs an upgrade's hook, and then scales.
func (k *kubelet) apply(replicas int) {
	k.t.Helper()
	k.objects = map[string]manifest{}
	for decoder := yaml.NewDecoder(bytes.NewReader(helm(k.t, "template", "mq", chart, "--set", fmt.Sprint("listeners.web-stomp=15674,replicas=", replicas)))); ; {
		var m manifest
		err := decoder.Decode(&m)
		if errors.Is(err, io.EOF) {
			break
		}
		must(k.t, err)
		k.objects[m.Kind] = m
	}
	if len(k.pods) == 0 {
		must(k.t, os.Mkdir(filepath.Join(k.root, "secrets"), 0o700))
		for key, encoded := range k.objects["Secret"].Data {
			value, err := base64.StdEncoding.DecodeString(encoded)
			must(k.t, errors.Join(err, os.WriteFile(filepath.Join(k.root, "secrets", key), value, 0o600)))
		}
	} else {
		job := k.objects["Job"].Spec.Template.Spec.Containers[0]
		k.run(k.command(0, job, job.Args))
	}
	for replicas = k.objects["StatefulSet"].Spec.Replicas; len(k.pods) > replicas; k.pods = k.pods[:len(k.pods)-1] {
		k.stop(len(k.pods) - 1)
	}
	for len(k.pods) < replicas {
		k.pods = append(k.pods, k.start(len(k.pods)))
	}
	for i := range k.pods {
		k.awaitReady(i)
	}
}

func (k *kubelet) address(pod int) string { return fmt.Sprint(k.net, pod+1) }

func (k *kubelet) main() container { return k.objects["StatefulSet"].Spec.Template.Spec.Containers[0] }

var anyHost = regexp.MustCompile(`=:(\d+)$`)

// command stands in for a pod's own network, its volumes and the cluster's DNS.
func (k *kubelet) command(pod int, c container, args []string) *exec.Cmd {
	var nodes []string
	for i := range k.objects["StatefulSet"].Spec.Replicas {
		nodes = append(nodes, k.address(i)+":25673")
	}
	replacements := []string{
		name + "-0." + name + "-nodes", k.address(0), name + "-nodes:25673", strings.Join(nodes, ","),
		"/data", filepath.Join(k.root, fmt.Sprint("data", pod)), "/secrets", filepath.Join(k.root, "secrets"),
	}
	fields := map[any]string{
		"metadata.name": fmt.Sprint(name, "-", pod), "status.podIP": k.address(pod), "metadata.labels['topology.kubernetes.io/zone']": fmt.Sprint("zone", pod%3),
	}
	env := []string{"TREFOIL_NODE=" + k.address(pod) + ":15672"}
	for _, e := range c.Env {
		key, _ := e.From["configMapKeyRef"]["key"].(string)
		value := strings.NewReplacer(replacements...).Replace(e.Value) + fields[e.From["fieldRef"]["fieldPath"]] + k.objects["ConfigMap"].Data[key]
		env, replacements = append(env, e.Name+"="+value), append(replacements, "$("+e.Name+")", value)
	}
	binary, err := testbed.Binary()
	must(k.t, err)
	cmd := exec.Command(binary)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, anyHost.ReplaceAllString(strings.NewReplacer(replacements...).Replace(arg), "="+k.address(pod)+":$1"))
	}
	cmd.Env = env
	return cmd
}

func (k *kubelet) run(cmd *exec.Cmd) string {
	k.t.Helper()
	output, err := testbed.Output(cmd)
	must(k.t, err)
	return output
}

// awaitHealthy returns the status once it has no problem. A pod is ready before its replicas are filled.
func (k *kubelet) awaitHealthy() string {
	k.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		status, err := k.command(0, k.main(), []string{"status"}).CombinedOutput()
		if err == nil {
			return string(status)
		}
		if time.Now().After(deadline) {
			k.t.Fatalf("%v: %s", err, status)
		}
	}
}

func (k *kubelet) start(pod int) *testbed.Process {
	k.t.Helper()
	for _, c := range k.objects["StatefulSet"].Spec.Template.Spec.InitContainers {
		k.run(k.command(pod, c, c.Args))
	}
	log, err := os.OpenFile(filepath.Join(k.root, fmt.Sprint(pod, ".log")), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(k.t, err)
	defer log.Close()
	cmd := k.command(pod, k.main(), k.main().Args)
	cmd.Stderr = log
	process, err := testbed.Launch(cmd)
	must(k.t, err)
	return process
}

func (k *kubelet) stop(pod int) {
	k.t.Helper()
	if k.pods[pod].Running() {
		if _, err := testbed.Output(k.command(pod, k.main(), k.main().Lifecycle.PreStop.Exec.Command[1:])); err != nil && pod < k.objects["StatefulSet"].Spec.Replicas {
			k.t.Error("the hook failed:", err)
		}
	}
	k.pods[pod].Signal(syscall.SIGTERM)
	must(k.t, k.pods[pod].Wait(patience))
}

func (k *kubelet) passes(pod int, p probe) bool {
	ports := k.main().Ports
	named := ports[slices.IndexFunc(ports, func(port port) bool { return port.Name == p.Get.Port })]
	response, err := http.Get(fmt.Sprintf("http://%s:%d%s", k.address(pod), named.Number, p.Get.Path))
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (k *kubelet) awaitReady(pod int) {
	k.t.Helper()
	for _, p := range []probe{k.main().Startup, k.main().Liveness, k.main().Readiness} {
		for deadline := time.Now().Add(patience); !k.passes(pod, p); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) || !k.pods[pod].Running() {
				k.t.Fatalf("pod %d does not pass %s", pod, p.Get.Path)
			}
		}
	}
}
