package node

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

// A site is a cluster in this process, whose queue logs are on simulated disks.
type site struct {
	t        *testing.T
	machines []*machine
}

type machine struct {
	*Node  // nil while it is off
	config Config
	disk   *crashfs.FS
}

// spread names enough queues for each of three nodes to lead some.
var spread = []string{"q1", "q2", "q3", "q4", "q5", "q6"}

func startSite(t *testing.T, size int) *site {
	s := &site{t: t}
	for i := range size {
		m := &machine{config: onAnyPorts(t), disk: crashfs.New()}
		m.config.Name, m.config.Expect = fmt.Sprint("node", i+1), size
		s.machines = append(s.machines, m)
	}
	s.switchOn(s.machines...)
	return s
}

// switchOn starts machines, on new ports, and waits until they are ready.
func (s *site) switchOn(machines ...*machine) {
	s.t.Helper()
	for _, m := range machines {
		config := m.config
		config.LogFS = m.disk
		for _, other := range s.running() {
			config.Join = append(config.Join, other.Addresses().Gossip)
		}
		m.Node = start(s.t, config)
	}
	for _, m := range machines {
		eventually(s.t, m.Name()+" to be ready", func() bool { return m.Ready() == nil })
	}
}

func (s *site) running() (machines []*machine) {
	for _, m := range s.machines {
		if m.Node != nil {
			machines = append(machines, m)
		}
	}
	return machines
}

// cutPower leaves each machine's log as the seed decides that a power cut would. The nodes are
// closed only afterwards, when they can no longer write to it.
func (s *site) cutPower(seed uint64, machines ...*machine) {
	for i, m := range machines {
		m.disk = m.disk.Crash(seed + uint64(i))
	}
	for _, m := range machines {
		_ = m.Close() // It reports the dead disk.
		m.Node = nil
	}
}

func (s *site) awaitReplicas() {
	s.t.Helper()
	for _, m := range s.running() {
		eventually(s.t, "the replicas of "+m.Name(), func() bool { return m.Replicated() == nil })
	}
}

// channel opens a confirming channel on a connection of its own.
func (s *site) channel(m *machine) *client.Channel {
	s.t.Helper()
	connection, err := client.Dial("amqp://guest:guest@" + m.Addresses().AMQP)
	must(s.t, err)
	s.t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	must(s.t, err)
	must(s.t, channel.Confirm(false))
	return channel
}

func (s *site) declare(arguments client.Table, queues ...string) {
	s.t.Helper()
	channel := s.channel(s.running()[0])
	for _, queue := range queues {
		_, err := channel.QueueDeclare(queue, true, false, false, false, arguments)
		must(s.t, err)
	}
}

func send(channel *client.Channel, queue, body string, headers client.Table) (*client.DeferredConfirmation, error) {
	return channel.PublishWithDeferredConfirm("", queue, false, false,
		client.Publishing{Body: []byte(body), Headers: headers, DeliveryMode: client.Persistent})
}

// store publishes to each queue and waits for the confirms.
func (s *site) store(channel *client.Channel, body string, headers client.Table, queues ...string) {
	s.t.Helper()
	for _, queue := range queues {
		confirmation, err := send(channel, queue, body, headers)
		must(s.t, err)
		if receive(s.t, "a confirm from "+queue, confirmation.Done()); !confirmation.Acked() {
			s.t.Fatalf("the publish to %s was not confirmed", queue)
		}
	}
}

// drain takes all that a queue holds, up to a last message that it publishes itself.
func (s *site) drain(m *machine, queue string) (bodies []string) {
	s.t.Helper()
	channel := s.channel(m)
	last := fmt.Sprint("last-", rand.Uint64())
	s.store(channel, last, nil, queue)
	deliveries, err := channel.Consume(queue, "drain", true, false, false, false, nil)
	must(s.t, err)
	for {
		d := receive(s.t, "a message from "+queue, deliveries)
		if d.DeliveryTag == 0 {
			s.t.Fatalf("the consumer of %s has ended", queue)
		}
		if string(d.Body) == last {
			must(s.t, channel.Cancel("drain", false))
			return bodies
		}
		bodies = append(bodies, string(d.Body))
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}

func receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("waited %s for %s", patience, what)
	}
	return value
}
