package workload

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

const (
	// maxBody spans two frames.
	maxBody = 160 << 10
	// window bounds a publisher's unconfirmed messages; it then waits.
	window = 256
	// burstWindow is smaller, or a burst's messages would wait behind each other for as long as a stall.
	burstWindow = 16
	prefetch    = 50
	shareLimit  = 8
	// workTime is what a message of the ordered queue takes, so that a flood backs up.
	workTime = 2 * time.Millisecond
	idFormat = "%d/%d"
)

// noise is where bodies are cut from.
var noise = func() []byte {
	bytes := make([]byte, 2*maxBody)
	_, _ = rand.NewChaCha8([32]byte{}).Read(bytes) // It cannot fail.
	return bytes
}()

// A publisher is the inbox of a role that publishes, and its count over all its connections.
type publisher struct {
	orders   chan order
	window   int
	confirms atomic.Int64
}

type unconfirmed struct {
	message      history.Message
	confirmation *amqp.DeferredConfirmation
}

func (c *client) publish(p *publisher) error {
	if err := c.channel.Confirm(false); err != nil {
		return err
	}
	// Both goroutines end with the channel, which play closes soon after we return.
	returns := c.channel.NotifyReturn(make(chan amqp.Return, window))
	c.clients.Go(func() {
		for returned := range returns {
			c.record(history.Event{Kind: history.Returned, Message: parseID(returned.MessageId)})
		}
	})
	pending := make(chan unconfirmed, p.window)
	defer close(pending)
	c.clients.Go(func() { c.recordAnswers(&p.confirms, pending) })

	for sequence := 1; ; sequence++ {
		select {
		case reason := <-c.closed:
			return ended(reason)
		case o := <-p.orders:
			if c.producing.Err() != nil {
				continue
			}
			u, err := c.send(o, history.Message{Publisher: c.id, Sequence: sequence})
			if err != nil {
				return err
			}
			pending <- u
		}
	}
}

// announce records a publish, and makes its body and headers.
func (w *Workload) announce(from history.Connection, o order, m history.Message) ([]byte, amqp.Table) {
	body := noise[rand.IntN(maxBody):][:o.size]
	headers := amqp.Table{}
	if o.delay > 0 {
		headers["x-opt-delivery-delay"] = o.delay.Milliseconds()
	}
	if o.uniqueKey != "" {
		headers["x-deduplication-header"] = o.uniqueKey
	}
	if o.account != "" {
		headers["account"], headers["tenant"] = o.account, o.tenant
	}
	w.Record(history.Event{
		Kind: history.Published, Connection: from, Message: m, Routes: o.routes, Checksum: crc32.ChecksumIEEE(body), Delay: o.delay, Key: o.uniqueKey,
		Account: o.account, Tenant: o.tenant,
	})
	return body, headers
}

func idOf(m history.Message) string { return fmt.Sprintf(idFormat, m.Publisher, m.Sequence) }

func (c *client) send(o order, m history.Message) (unconfirmed, error) {
	body, headers := c.announce(c.id, o, m)
	key := o.key
	if o.exchange == "" {
		key = c.name(key)
	}
	confirmation, err := c.channel.PublishWithDeferredConfirm(c.name(o.exchange), key, true, false, amqp.Publishing{
		MessageId: idOf(m), DeliveryMode: amqp.Persistent, Headers: headers, Body: body,
	})
	return unconfirmed{m, confirmation}, err
}

// recordAnswers waits on each publish by itself. NotifyPublish would keep back a confirm that
// overtook another, and the checker would not hold the broker to it if the node then died.
func (c *client) recordAnswers(confirms *atomic.Int64, pending <-chan unconfirmed) {
	for u := range pending {
		switch {
		case u.confirmation.Wait():
			c.record(history.Event{Kind: history.Confirmed, Message: u.message})
			confirms.Add(1)
		case !c.channel.IsClosed(): // The library nacks for itself what a closed channel left open.
			c.record(history.Event{Kind: history.Nacked, Message: u.message})
		}
	}
}

// parseID returns the zero Message, which nobody published, for an id that is not ours.
func parseID(id string) (m history.Message) {
	if _, err := fmt.Sscanf(id, idFormat, &m.Publisher, &m.Sequence); err != nil {
		return history.Message{}
	}
	return m
}

func (c *client) consume(queue string) error {
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	// The queue may assign messages to us even if we never see the answer.
	c.record(history.Event{Kind: history.Consuming, Queue: queue})
	deliveries, err := c.channel.Consume(c.name(queue), "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if outcome := c.work(c.id, queue, parseID(d.MessageId), d.Redelivered, crc32.ChecksumIEEE(d.Body)); outcome == history.Acked {
			err = d.Ack(false)
		} else {
			err = d.Reject(outcome == history.Requeued)
		}
		if err != nil {
			return err
		}
	}
	if c.channel.IsClosed() {
		return ended(<-c.closed)
	}
	c.record(history.Event{Kind: history.Cancelled, Queue: queue})
	return errors.New("the consumer was cancelled")
}

// work records a delivery, and what its consumer is about to do with it.
func (w *Workload) work(by history.Connection, queue string, m history.Message, redelivered bool, checksum uint32) history.Kind {
	w.Record(history.Event{Kind: history.Delivered, Connection: by, Queue: queue, Message: m, Redelivered: redelivered, Checksum: checksum})
	if queue == ordered {
		time.Sleep(workTime)
	}
	event := history.Event{Kind: history.Acked, Connection: by, Queue: queue, Message: m}
	switch {
	case (queue == retried || queue == pausing) && m.Sequence%3 == 0 && !redelivered:
		event.Kind = history.Requeued
	case queue == ordered && m.Sequence%7 == 0 && !redelivered:
		event.Kind = history.Requeued
	case queue == retried && m.Sequence%2 == 0:
		event.Kind = history.Rejected
	}
	w.Record(event)
	return event.Kind
}
