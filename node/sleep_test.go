package node

import (
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

func (s *site) asleep() bool {
	for _, m := range s.running() {
		for _, report := range m.queues.Reports() {
			if !report.Asleep {
				return false
			}
		}
	}
	return true
}

// No client touches the queues, and the node that led some of them is gone by their deadline.
func TestSleepingQueuesWakeForTheirDeadlines(t *testing.T) {
	t.Parallel()
	const wait = 14 * time.Second // A queue sleeps after five, unless its deadline is within another five.
	s := startSite(t, 3)
	expiring, delaying, unused := []string{"ttl1", "ttl2", "ttl3"}, []string{"delay1", "delay2", "delay3"}, []string{"unused1", "unused2", "unused3"}
	s.declare(client.Table{"x-message-ttl": wait.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}, expiring...)
	s.declare(nil, delaying...)
	s.declare(client.Table{"x-expires": wait.Milliseconds()}, unused...)
	s.declare(nil, "dead")
	survivor := s.machines[1]
	channel := s.channel(survivor)
	began := time.Now()
	s.store(channel, "expired", nil, expiring...)
	s.store(channel, "delayed", client.Table{"x-opt-delivery-delay": wait.Milliseconds()}, delaying...)
	consumers := map[string]<-chan client.Delivery{}
	for _, queue := range append(delaying, "dead") {
		var err error
		consumers[queue], err = channel.Consume(queue, "", true, false, false, false, nil)
		must(t, err)
	}
	eventually(t, "every queue to sleep", s.asleep)

	due := began.Add(wait)
	s.cutPower(1, s.machines[0])
	expect := func(queue, body string) {
		t.Helper()
		if d := receive(t, "a message from "+queue, consumers[queue]); string(d.Body) != body {
			t.Errorf("%s gave %q, want %q", queue, d.Body, body)
		}
		if early := time.Until(due); early > time.Millisecond {
			t.Errorf("%s gave its message %s early", queue, early)
		}
	}
	for _, queue := range delaying {
		expect(queue, "delayed")
	}
	for range expiring {
		expect("dead", "expired")
	}
	for _, queue := range unused {
		eventually(t, queue+" to expire", func() bool { return survivor.table.Queue("/", queue) == nil })
	}
}

func TestColdStartWakesAQueueWithATransientDelayedMessage(t *testing.T) {
	t.Parallel()
	s := startSite(t, 1)
	s.declare(nil, "later")
	confirmation, err := s.channel(s.machines[0]).PublishWithDeferredConfirm("", "later", false, false,
		client.Publishing{Headers: client.Table{"x-opt-delivery-delay": time.Hour.Milliseconds()}})
	must(t, err)
	receive(t, "the confirm", confirmation.Done())
	eventually(t, "the queue to sleep", s.asleep)

	must(t, s.machines[0].Close())
	s.switchOn(s.machines...)
	eventually(t, "the message to be discarded", func() bool {
		reports := s.machines[0].queues.Reports()
		return len(reports) == 1 && reports[0].Counts.Discarded[queue.TransientAtColdStart] == 1
	})
}
