// Package cli tests the subcommands of the built binary against running nodes.
package cli

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// patience bounds every wait. It is long because tests share their machine.
const patience = time.Minute

// An operator runs commands against the first node of a cluster of their own.
type operator struct {
	*testing.T
	cluster *testbed.Cluster
	env     []string
	input   string
}

func start(t *testing.T, nodes int) operator {
	t.Helper()
	t.Parallel()
	cluster, err := testbed.Start(nodes)
	must(t, err)
	t.Cleanup(cluster.Close)
	return operator{T: t, cluster: cluster, env: []string{"TREFOIL_NODE=" + cluster.Node(0).Address(testbed.HTTP)}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (o operator) with(variables ...string) operator {
	o.env = slices.Concat(o.env, variables)
	return o
}

func (o operator) typing(input string) operator {
	o.input = input
	return o
}

func (o operator) command(args ...string) *exec.Cmd {
	o.Helper()
	binary, err := testbed.Binary()
	must(o.T, err)
	cmd := exec.Command(binary, args...)
	cmd.Env, cmd.Stdin, cmd.Dir = append(os.Environ(), o.env...), strings.NewReader(o.input), o.TempDir()
	return cmd
}

func (o operator) try(args ...string) (stdout, stderr string, err error) {
	o.Helper()
	var out, errOut strings.Builder
	cmd := o.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	process, err := testbed.Launch(cmd)
	must(o.T, err)
	err = process.Wait(patience)
	return out.String(), errOut.String(), err
}

// run expects success and returns standard output.
func (o operator) run(args ...string) string {
	o.Helper()
	stdout, stderr, err := o.try(args...)
	if err != nil {
		o.Fatalf("trefoil %q: %v: %s", args, err, stderr)
	}
	return stdout
}

// output returns standard output, whatever the status.
func (o operator) output(args ...string) string {
	o.Helper()
	stdout, _, _ := o.try(args...)
	return stdout
}

// fails expects a non-zero status, and a last line of standard error that has the words.
func (o operator) fails(words string, args ...string) {
	o.Helper()
	_, stderr, err := o.try(args...)
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	last := lines[len(lines)-1]
	if _, exited := errors.AsType[*exec.ExitError](err); !exited || !strings.HasPrefix(last, "trefoil: error: ") || !strings.Contains(last, words) {
		o.Errorf("trefoil %q ended with %v and %q, want a failure that says %q", args, err, stderr, words)
	}
}

var columnGap = regexp.MustCompile(`  +`)

// hasRow reports whether a line of a table begins with the cells, which are separated by "|".
func hasRow(table, cells string) bool {
	return strings.Contains("\n"+strings.ReplaceAll(columnGap.ReplaceAllString(table, "|"), "\n", "|\n"), "\n"+cells+"|")
}

// shows waits for a row, since counts may be a second old.
func (o operator) shows(cells string, args ...string) {
	o.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		table, stderr, _ := o.try(args...)
		if hasRow(table, cells) {
			return
		}
		if time.Now().After(deadline) {
			o.Fatalf("trefoil %q has no row %q:\n%s%s", args, cells, table, stderr)
		}
	}
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}
