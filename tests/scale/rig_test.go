package scale

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const mib = 1 << 20

// rig is a cluster under measurement.
type rig struct {
	*testing.B
	*testbed.Cluster
}

// atSizes runs a scenario once for each size, on a fresh cluster.
func atSizes(b *testing.B, scenario func(r rig, size int), sizes ...int) {
	for _, size := range sizes {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			cluster, err := testbed.Start(3)
			if err != nil {
				b.Fatal(err)
			}
			b.Cleanup(func() {
				for _, node := range cluster.Nodes() {
					if log := node.Log(); b.Failed() {
						fmt.Printf("the log of %s ends:\n%s\n", node.Name(), log[max(0, len(log)-2000):]) // Log would cut it short.
					}
				}
				cluster.Close()
			})
			scenario(rig{b, cluster}, size)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// must may be called from any goroutine, so it panics.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

// client is a connection with one channel.
type client struct {
	*amqp.Channel
	connection *amqp.Connection
	socket     net.Conn
}

func (r rig) connect(node int) *client {
	c := new(client)
	c.connection = get(amqp.DialConfig(r.Node(node).URL(), amqp.Config{Dial: func(network, address string) (_ net.Conn, err error) {
		c.socket, err = net.Dial(network, address)
		return c.socket, err
	}}))
	c.Channel = get(c.connection.Channel())
	return c
}

func (r rig) confirming(node int) *client {
	c := r.connect(node)
	must(c.Confirm(false))
	return c
}

func (c *client) declare(queue string) { get(c.QueueDeclare(queue, true, false, false, false, nil)) }

func (c *client) depth(queue string) int {
	return get(c.QueueDeclarePassive(queue, true, false, false, false, nil)).Messages
}

// roundTrip publishes one message and returns how long its confirm took.
func (c *client) roundTrip(queue string) time.Duration {
	return get(c.tryRoundTrip(queue))
}

func (c *client) tryRoundTrip(queue string) (time.Duration, error) {
	began := time.Now()
	confirm, err := c.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("m")})
	if err == nil && !confirm.Wait() {
		err = errors.New("a publish was not confirmed")
	}
	return time.Since(began), err
}

// pour writes ready-made persistent publishes to the socket, far faster than the library can, and
// returns the queue's depth once they are committed. The channel must not be in confirm mode.
func (c *client) pour(queue string, count, size int) int {
	be := binary.BigEndian
	var one []byte
	for i, payload := range [][]byte{
		slices.Concat([]byte{0, 60, 0, 40, 0, 0, 0, byte(len(queue))}, []byte(queue), []byte{0}),
		append(be.AppendUint64([]byte{0, 60, 0, 0}, uint64(size)), 0x10, 0, amqp.Persistent),
		make([]byte, size),
	} {
		one = append(append(be.AppendUint32(append(one, byte(1+i), 0, 1), uint32(len(payload))), payload...), 0xCE)
	}
	perWrite := max(mib/len(one), 1)
	many := bytes.Repeat(one, perWrite)
	for ; count > 0; count -= perWrite {
		get(c.socket.Write(many[:min(count, perWrite)*len(one)]))
	}
	return c.depth(queue)
}

// watch publishes to a queue every few milliseconds until the result is called, which gives the
// sorted times of the confirms.
func (r rig) watch(node int, queue string) (stop func() []time.Duration) {
	c := r.confirming(node)
	c.declare(queue)
	c.roundTrip(queue)
	done, result := make(chan struct{}), make(chan []time.Duration)
	go func() {
		defer c.connection.Close()
		var times []time.Duration
		for {
			took, err := c.tryRoundTrip(queue)
			if times = append(times, took); err != nil {
				r.Errorf("the publisher to %s: %v", queue, err)
				<-done
			}
			select {
			case <-done:
				slices.Sort(times)
				result <- times
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() []time.Duration {
		close(done)
		return <-result
	}
}

// inParallel shares the numbers below count among clients of all nodes.
func (r rig) inParallel(count int, do func(c *client, i int)) time.Duration {
	const workers = 48
	began := time.Now()
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			c := r.confirming(worker % 3)
			defer c.connection.Close()
			for i := worker; i < count; i += workers {
				do(c, i)
			}
		})
	}
	running.Wait()
	return time.Since(began)
}

func (r rig) reportMillis(d time.Duration, name string) { r.ReportMetric(d.Seconds()*1000, name+"-ms") }

// restart kills a node and returns how long it then takes to confirm a publish to the queue.
func (r rig) restart(node int, queue string) time.Duration {
	r.Node(node).Kill()
	began := time.Now()
	must(r.Node(node).Start())
	must(r.Node(node).AwaitReady())
	c := r.confirming(node)
	defer c.connection.Close()
	c.roundTrip(queue)
	return time.Since(began)
}

// each returns a figure of every node.
func (r rig) each(figure func(*testbed.Node) float64) (figures []float64) {
	for _, node := range r.Nodes() {
		figures = append(figures, figure(node))
	}
	return figures
}

func (r rig) sum(figure func(*testbed.Node) float64) (total float64) {
	for _, f := range r.each(figure) {
		total += f
	}
	return total
}

func procFields(node *testbed.Node, file string) []string {
	return strings.Fields(string(get(os.ReadFile(fmt.Sprintf("/proc/%d/%s", node.PID(), file)))))
}

func cpuSeconds(node *testbed.Node) float64 {
	const user, system, ticksPerSecond = 13, 14, 100
	fields := procFields(node, "stat")
	return (get(strconv.ParseFloat(fields[user], 64)) + get(strconv.ParseFloat(fields[system], 64))) / ticksPerSecond
}

func residentBytes(node *testbed.Node) float64 {
	return get(strconv.ParseFloat(procFields(node, "statm")[1], 64)) * float64(os.Getpagesize())
}

func peakResidentBytes(node *testbed.Node) float64 {
	fields := procFields(node, "status")
	return get(strconv.ParseFloat(fields[slices.Index(fields, "VmHWM:")+1], 64)) * 1024
}

// series returns the figure that a metric without labels gives.
func series(name string) func(*testbed.Node) float64 {
	line := regexp.MustCompile(`(?m)^` + name + ` (\S+)`)
	return func(node *testbed.Node) float64 {
		return get(strconv.ParseFloat(string(line.FindSubmatch(fetch(node, testbed.Metrics, "/metrics"))[1]), 64))
	}
}

func fetch(node *testbed.Node, listener testbed.Listener, path string) []byte {
	response, err := http.Get("http://guest:guest@" + node.Address(listener) + path)
	must(err)
	defer response.Body.Close()
	return get(io.ReadAll(response.Body))
}

func diskBytes(node *testbed.Node) (total float64) {
	// Files come and go during the walk.
	_ = filepath.WalkDir(node.DataDir(), func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil {
			total += float64(stat.Blocks) * 512
		}
		return nil
	})
	return total
}
