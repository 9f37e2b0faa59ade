package migration

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// patience bounds a whole command. It is long because tests share their machine.
const patience = 4 * time.Minute

// A side is one of the two brokers.
type side struct {
	operator.Operator
	cluster *testbed.Cluster // nil for RabbitMQ
}

func startTrefoil(t *testing.T, nodes int) side {
	cluster, err := testbed.Start(nodes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	var doors []fakenode.Door
	for _, node := range cluster.Nodes() {
		doors = append(doors, fakenode.Door{AMQP: node.Address(testbed.AMQP), HTTP: node.Address(testbed.HTTP), Dial: net.Dial,
			Protocols: map[string]string{"stream": node.Address(testbed.Stream)}})
	}
	return side{operator.Guest(t, doors...), cluster}
}

// pair returns a Trefoil cluster and the other broker.
func pair(t *testing.T, nodes int) (ours, other side) {
	given := os.Getenv("TREFOIL_TEST_RABBITMQ")
	if given == "" {
		t.Parallel()
		return startTrefoil(t, nodes), startTrefoil(t, nodes)
	}
	u, err := url.Parse(given)
	if err != nil {
		t.Fatal(err)
	}
	other = side{Operator: operator.Guest(t, fakenode.Door{HTTP: u.Host, Dial: net.Dial})}
	other.User = u.User.Username()
	other.Password, _ = u.User.Password()
	var overview struct {
		Listeners []struct {
			Protocol string
			Port     int
		}
	}
	other.Read("overview", &overview)
	for _, l := range overview.Listeners {
		if l.Protocol == "stream" && other.Door.Protocols == nil {
			other.Door.Protocols = map[string]string{"stream": net.JoinHostPort(u.Hostname(), strconv.Itoa(l.Port))}
		}
		if l.Protocol == "amqp" && other.Door.AMQP == "" {
			other.Door.AMQP = net.JoinHostPort(u.Hostname(), strconv.Itoa(l.Port))
		}
	}
	return startTrefoil(t, nodes), other
}

// addVHost returns the side in a vhost of a new name, which is deleted at the end.
func (s side) addVHost() side {
	s.VHost = "m-" + rand.Text()[:8]
	s.Must(201, "PUT vhosts/{v}", "")
	s.T.Cleanup(func() { s.Call("DELETE vhosts/{v}", "") })
	return s
}

func (s side) in(vhost string) side {
	s.VHost = vhost
	return s
}

func (s side) login() string { return url.UserPassword(s.User, s.Password).String() }
func (s side) api() string   { return "http://" + s.login() + "@" + s.Door.HTTP }
func (s side) uri() string   { return "amqp://" + s.login() + "@" + s.Door.AMQP + "/" + s.VHost }

// crash kills the node that migrate speaks to, and starts it again.
func (s side) crash() {
	if s.cluster != nil {
		s.cluster.Node(0).Kill()
		s.Check(s.cluster.StartAll())
	} else if command := os.Getenv("TREFOIL_TEST_RABBITMQ_CRASH"); command != "" {
		s.Check(exec.Command("sh", "-c", command).Run())
	}
}

func (s side) channel() *amqp.Channel {
	_, channel := s.Connect()
	s.Check(channel.Confirm(false))
	return channel
}

// fill publishes persistent messages whose ids are the numbers from first up to end.
func (s side) fill(channel *amqp.Channel, exchange, key string, first, end int) {
	s.T.Helper()
	var confirms []*amqp.DeferredConfirmation
	for n := first; n < end; n++ {
		confirm, err := channel.PublishWithDeferredConfirm(exchange, key, true, false, amqp.Publishing{
			DeliveryMode: amqp.Persistent, MessageId: strconv.Itoa(n), UserId: s.User, Headers: amqp.Table{"n": int16(n)}, Body: fmt.Append(nil, key, n),
		})
		s.Check(err)
		confirms = append(confirms, confirm)
	}
	if slices.ContainsFunc(confirms, func(c *amqp.DeferredConfirmation) bool { return !c.Wait() }) {
		s.T.Fatal("a publish was not confirmed")
	}
}

// expect consumes until it has the numbers up to end, each for the first time in its turn. It returns the last.
func (s side) expect(channel *amqp.Channel, queue, key string, end int) (d amqp.Delivery) {
	s.T.Helper()
	deliveries, err := channel.Consume(queue, queue, true, false, false, false, nil)
	s.Check(err)
	for next, timeout := 0, time.After(patience/4); next < end; {
		select {
		case d = <-deliveries:
		case <-timeout:
			s.T.Fatalf("%s lacks message %d", queue, next)
		}
		n, _ := strconv.Atoi(d.MessageId)
		if n > next || string(d.Body) != fmt.Sprint(key, n) || d.Headers["n"] != int16(n) || d.DeliveryMode != amqp.Persistent {
			s.T.Fatalf("%s gave %+v in the place of message %d", queue, d, next)
		}
		next = max(next, n+1)
	}
	s.Check(channel.Cancel(queue, false))
	return d
}

// ready counts the messages in a vhost of a Trefoil cluster.
func (s side) ready() (total int) {
	var queues []struct {
		Ready int `json:"messages_ready"`
	}
	_ = json.Unmarshal([]byte(s.Call("GET queues/{v}?columns=messages_ready", "").Body), &queues) // The vhost may not be there yet.
	for _, q := range queues {
		total += q.Ready
	}
	return total
}

// A command is one run of trefoil migrate.
type command struct {
	*testbed.Process
	t      *testing.T
	mu     sync.Mutex
	output strings.Builder
}

func (s side) migrate(input string, args ...string) *command {
	binary, err := testbed.Binary()
	s.Check(err)
	cmd, c := exec.Command(binary, append([]string{"migrate", "--node", s.Door.HTTP}, args...)...), &command{t: s.T}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), c, c
	c.Process, err = testbed.Launch(cmd)
	s.Check(err)
	s.T.Cleanup(c.Kill)
	return c
}

func (c *command) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(p)
}

// text has single spaces between the cells of a table.
func (c *command) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := strings.Split(c.output.String(), "\n")
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), " ")
	}
	return strings.Join(lines, "\n")
}

func (c *command) ends(well bool, texts ...string) {
	c.t.Helper()
	if err := c.Wait(patience); (err == nil) != well {
		c.t.Fatalf("migrate ended with %v:\n%s", err, c.text())
	}
	for _, text := range texts {
		if !strings.Contains(c.text(), text) {
			c.t.Errorf("migrate did not say %q:\n%s", text, c.text())
		}
	}
}

// until waits for something that must happen while the command runs.
func (c *command) until(holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if !c.Running() || time.Now().After(deadline) {
			c.t.Fatalf("migrate has ended, or hangs:\n%s", c.text())
		}
	}
}
