package workload

import (
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// Each node's clients change the topology this often. Every change is a synced commit that all
// nodes must report, so it costs far more than a message.
const (
	bindPause  = 200 * time.Millisecond
	churnPause = 300 * time.Millisecond
	// keptShare is the one in so many churned queues that is not deleted.
	keptShare = 4
)

// bind makes bindings, removes every other one, and has all nodes publish by each as soon as the
// broker has answered. A node that routes by an old table returns the one or delivers the other.
func (c *client) bind() error {
	for n := 0; c.pause(bindPause); n++ {
		probe := order{exchange: probes, key: fmt.Sprintf("%d-%d", c.id, n), routes: []string{probed}, size: 16}
		if err := c.channel.QueueBind(c.name(probed), probe.key, c.name(probes), false, nil); err != nil {
			return err
		}
		if n%2 == 1 {
			if err := c.channel.QueueUnbind(c.name(probed), probe.key, c.name(probes), nil); err != nil {
				return err
			}
			probe.routes = nil
		}
		for _, s := range c.allSites() {
			offer(s.probes.orders, probe)
		}
	}
	return nil
}

// churn declares queues and deletes most of them, and has all nodes look after each change.
func (c *client) churn() error {
	for n := 0; c.pause(churnPause); n++ {
		queue := fmt.Sprintf("churned-%d-%d", c.id, n)
		c.mu.Lock()
		c.churned = append(c.churned, queue)
		c.mu.Unlock()
		if err := c.change(queue, true); err != nil {
			return err
		}
		if n%keptShare != 0 && c.pause(churnPause) {
			if err := c.change(queue, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *client) change(queue string, exists bool) (err error) {
	c.record(history.Event{Kind: history.Changing, Queue: queue, Exists: exists})
	if exists {
		_, err = c.channel.QueueDeclare(c.name(queue), true, false, false, false, nil)
	} else {
		_, err = c.channel.QueueDelete(c.name(queue), false, false, false)
	}
	if err != nil {
		return err
	}
	c.record(history.Event{Kind: history.Changed, Queue: queue, Exists: exists})
	for _, s := range c.allSites() {
		offer(s.lookups, queue)
	}
	return nil
}

func (c *client) observe(lookups <-chan string) error {
	for {
		select {
		case <-c.producing.Done():
			return nil
		case reason := <-c.closed:
			return ended(reason)
		case queue := <-lookups:
			if err := c.look(history.Observed, queue); err != nil {
				return err
			}
		}
	}
}

func (c *client) look(kind history.Kind, queue string) error {
	since := c.Now()
	_, err := c.channel.QueueDeclarePassive(c.name(queue), true, false, false, false, nil)
	var reply *amqp.Error
	if err != nil && (!errors.As(err, &reply) || reply.Code != amqp.NotFound) {
		return err
	}
	c.record(history.Event{Kind: kind, Queue: queue, Exists: err == nil, Since: since})
	if err != nil {
		c.closed = nil // That 404 is no reason for whatever may fail next.
		return c.openChannel()
	}
	return nil
}

// Survey asks every node about every churned queue. Call it after Drain.
func (w *Workload) Survey() error {
	w.mu.Lock()
	churned := slices.Clone(w.churned)
	w.mu.Unlock()
	for _, s := range w.allSites() {
		err := w.once(s, func(c *client) error {
			for _, queue := range churned {
				if err := c.look(history.Surveyed, queue); err != nil {
					return fmt.Errorf("survey %s on node %d: %w", queue, s.Index()+1, err)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
