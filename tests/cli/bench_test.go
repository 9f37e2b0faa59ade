package cli

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

type figures struct {
	Confirmed, Delivered int
	Latency              *struct{ P50, Max float64 } `json:"latency_ms"`
}

func (o operator) expectNoBenchLeft() {
	o.Helper()
	if listed := o.run("queues") + o.run("exchanges"); strings.Contains(listed, "bench-") {
		o.Errorf("the run left something behind:\n%s", listed)
	}
}

func TestBenchCountsWhatItCarries(t *testing.T) {
	o := start(t, 3)
	o = o.with("TREFOIL_URL=" + strings.Join(o.cluster.URLs(), ","))
	if got := parse[figures](t, o.run("bench", "backlog", "--backlog", "100", "--size", "300KiB", "--json")); got != (figures{Confirmed: 100, Delivered: 100}) {
		t.Errorf("a backlog of 100 gave %+v", got)
	}
	if got := parse[figures](t, o.run("bench", "fanout", "--backlog", "50", "--queues", "3", "--json")); got.Delivered != 150 {
		t.Errorf("50 messages to 3 queues gave %+v", got)
	}
	if got := parse[figures](t, o.run("bench", "worker", "--backlog", "60", "--json")); got.Delivered != 60 {
		t.Errorf("60 messages for workers gave %+v", got)
	}
	if got := parse[figures](t, o.run("bench", "keyed", "--backlog", "60", "--keys", "5", "--json")); got.Delivered != 60 {
		t.Errorf("60 messages of 5 keys gave %+v", got)
	}
	got := parse[figures](t, o.run("bench", "latency", "--warm-up", "0s", "--duration", "1s", "--json"))
	if got.Confirmed == 0 || got.Latency == nil || got.Latency.P50 <= 0 || got.Latency.Max < got.Latency.P50 {
		t.Errorf("a paced run gave %+v", got)
	}
	o.fails("--size", "bench", "--size", "4")
	o.fails("many-queues", "bench", "many")
	o.fails("406", "bench", "backlog", "--backlog", "1", "--size", "17MiB")
	o.expectNoBenchLeft()
}

// startBench returns once a long run has reported that it is measuring.
func (o operator) startBench() (*testbed.Process, *bufio.Scanner) {
	o.Helper()
	reader, writer, err := os.Pipe()
	must(o.T, err)
	o.Cleanup(func() { reader.Close() })
	defer writer.Close()
	cmd := o.command("bench", "latency", "--rate", "100", "--warm-up", "0s", "--duration", "30s", "--url", o.cluster.Node(0).URL())
	cmd.Stderr = writer
	process, err := testbed.Launch(cmd)
	must(o.T, err)
	progress := bufio.NewScanner(reader)
	for progress.Scan() && !strings.Contains(progress.Text(), "measuring") {
		o.Log(progress.Text())
	}
	return process, progress
}

func TestInterruptedBenchCleansUp(t *testing.T) {
	o := start(t, 1)
	process, _ := o.startBench()
	process.Signal(syscall.SIGINT)
	if err := process.Wait(patience); err == nil {
		t.Error("an interrupted run succeeded")
	}
	o.expectNoBenchLeft()
}

func TestBenchNoticesAStrangeBody(t *testing.T) {
	o := start(t, 1)
	process, progress := o.startBench()
	queue := parse[[]struct{ Name string }](t, o.run("queues", "--json"))[0].Name
	connection, err := amqp.Dial(o.cluster.Node(0).URL())
	must(t, err)
	defer connection.Close()
	channel, err := connection.Channel()
	must(t, err)
	must(t, channel.Publish("", queue, false, false, amqp.Publishing{Body: make([]byte, 1024)}))
	for progress.Scan() && !strings.Contains(progress.Text(), "error") {
		t.Log(progress.Text())
	}
	if err := process.Wait(patience); err == nil || !strings.Contains(progress.Text(), "damaged") {
		t.Errorf("the run ended with %v and %q", err, progress.Text())
	}
}
