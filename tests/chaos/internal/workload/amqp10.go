package workload

import (
	"context"
	"errors"
	"hash/crc32"
	"math"
	"net"
	"sync"
	"time"

	amqp "github.com/Azure/go-amqp"

	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// A client10 is one connection of AMQP 1.0 with one session.
type client10 struct {
	*Workload
	id      history.Connection
	session *amqp.Session
}

// keep10 is keep for that protocol.
func (w *Workload) keep10(node Node, role func(client10) error) {
	w.clients.Go(func() {
		for w.running.Err() == nil {
			c := client10{Workload: w, id: history.Connection(w.connections.Add(1))}
			c.record(history.Event{Kind: history.Connecting, Node: node.Index()})
			socket, err := node.Dial("tcp", node.Address(testbed.AMQP))
			if err == nil {
				err = c.play(socket, role)
			}
			if w.running.Err() == nil {
				c.recordInterruption(err)
				time.Sleep(redialPause)
			}
		}
	})
}

func (c client10) play(socket net.Conn, role func(client10) error) error {
	defer socket.Close() // A polite close would wait for a frozen node.
	defer context.AfterFunc(c.running, func() { socket.Close() })()
	conn, err := amqp.NewConn(c.running, socket, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous(), IdleTimeout: heartbeat, WriteTimeout: time.Hour})
	if err == nil {
		c.session, err = conn.NewSession(c.running, nil)
	}
	if err != nil {
		return err
	}
	return role(c)
}

func (c client10) record(e history.Event) {
	e.Connection = c.id
	c.Record(e)
}

// recordInterruption gives a condition the reply code that 0-9-1 has for it.
func (c client10) recordInterruption(err error) {
	event := history.Event{Kind: history.Interrupted, Text: err.Error()}
	if reason, ok := errors.AsType[*amqp.Error](err); ok {
		if event.Code = 541; reason.Condition == amqp.ErrCondConnectionForced {
			event.Code = 320
		}
	}
	c.record(event)
}

func (c client10) publish(p *publisher) error {
	sender, err := c.session.NewSender(c.running, "", nil)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(c.running)
	var answers sync.WaitGroup
	defer answers.Wait()
	defer fail(nil)
	room := make(chan struct{}, p.window)
	for sequence := 1; ; sequence++ {
		var o order
		select {
		case o = <-p.orders:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if c.producing.Err() != nil {
			continue
		}
		m := history.Message{Publisher: c.id, Sequence: sequence}
		room <- struct{}{}
		receipt, err := sender.SendWithReceipt(ctx, c.compose(o, m), nil)
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		answers.Go(func() {
			if err := c.recordAnswer(ctx, m, receipt); err != nil {
				fail(err)
			}
			<-room
		})
	}
}

func (c client10) compose(o order, m history.Message) *amqp.Message {
	body, headers := c.announce(c.id, o, m)
	to := message.QueueAddress(c.name(o.key))
	if o.exchange != "" {
		to = "/exchanges/" + message.Escape(c.name(o.exchange)) + "/" + message.Escape(o.key)
	}
	return &amqp.Message{
		Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Properties: &amqp.MessageProperties{MessageID: idOf(m), To: &to},
		ApplicationProperties: headers, Data: [][]byte{body},
	}
}

func (c client10) recordAnswer(ctx context.Context, m history.Message, receipt amqp.SendReceipt) error {
	state, err := receipt.Wait(ctx)
	switch state.(type) {
	case *amqp.StateAccepted:
		c.record(history.Event{Kind: history.Confirmed, Message: m})
	case *amqp.StateReleased:
		c.record(history.Event{Kind: history.Returned, Message: m})
		c.record(history.Event{Kind: history.Confirmed, Message: m})
	case *amqp.StateRejected:
		c.record(history.Event{Kind: history.Nacked, Message: m})
	}
	return err
}

func (c client10) consume(queue string) error {
	c.record(history.Event{Kind: history.Consuming, Queue: queue})
	receiver, err := c.session.NewReceiver(c.running, message.QueueAddress(c.name(queue)), &amqp.ReceiverOptions{Credit: prefetch, MaxMessageSize: math.MaxUint32})
	for err == nil {
		var d *amqp.Message
		if d, err = receiver.Receive(c.running, nil); err != nil {
			break
		}
		id, _ := d.Properties.MessageID.(string)
		switch c.work(c.id, queue, parseID(id), !d.Header.FirstAcquirer, crc32.ChecksumIEEE(d.GetData())) {
		case history.Acked:
			err = receiver.AcceptMessage(c.running, d)
		case history.Requeued:
			err = receiver.ModifyMessage(c.running, d, &amqp.ModifyMessageOptions{DeliveryFailed: true, Annotations: amqp.Annotations{"x-opt-by": int64(c.id)}})
		default:
			err = receiver.RejectMessage(c.running, d, nil)
		}
	}
	return err
}
