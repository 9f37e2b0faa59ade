package stompfront

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/stomp"
)

// maxDeclared bounds a connection's memory of the queues that it has declared. It then starts afresh.
const maxDeclared = 1024

func (c *connection) send(f *stomp.Frame, owed receipt) error {
	to, err := destinationOf(f)
	if err != nil {
		return err
	}
	view, err := viewOf(f)
	if err != nil {
		return err
	}
	tx, err := c.transactionOf(f)
	if err == nil && to.form == formQueue {
		err = c.ensureQueue(f, to)
	}
	if form, name := formOf(string(view.ReplyTo)); err == nil && form == formTemporary {
		view.ReplyTo, err = c.replyQueue(name)
	}
	if err != nil {
		return err
	}
	m := message.Message{Exchange: []byte(to.exchange), Key: []byte(to.key), Properties: view.Append(nil), Body: f.Body}
	if tx != nil {
		return c.holdBack(tx, &m, owed)
	}
	return c.receipts.Publish(&m, broker.SendOptions{Confirm: owed.id != ""}, &owed)
}

// ensureQueue declares it once, and again if it has been deleted since.
func (c *connection) ensureQueue(f *stomp.Frame, d destination) error {
	if q := c.Core.Lookup(d.key); q != nil && c.declared[d.key] == q.ID {
		return nil
	}
	wanted, err := declaration(f, d)
	if err == nil {
		err = c.declare(wanted)
	}
	if q := c.Core.Lookup(d.key); q != nil && err == nil {
		if c.declared == nil || len(c.declared) >= maxDeclared {
			c.declared = map[string]ids.Queue{}
		}
		c.declared[q.Name] = q.ID
	}
	return err
}

func (c *connection) declare(wanted broker.QueueDeclaration) error {
	return c.Wait(func(ctx context.Context) error {
		_, err := c.Core.DeclareQueue(ctx, wanted)
		return err
	})
}

// replyQueue returns the real name of a temporary queue, which it makes and subscribes to at its first use.
func (c *connection) replyQueue(name string) ([]byte, error) {
	id := formTemporary + name
	if s := c.subscriptions.byID[id]; s != nil {
		return []byte(s.core.Queue()), nil
	}
	var made broker.QueueStatus
	s := &subscription{id: id, named: true}
	err := c.Wait(func(ctx context.Context) (err error) {
		if made, err = c.Core.DeclareQueue(ctx, broker.QueueDeclaration{Exclusive: true, AutoDelete: true}); err == nil {
			s.core, err = c.channel.Subscribe(ctx, made.Name, broker.SubscribeOptions{Tag: "T_" + id, NoAck: true, AsStored: true})
		}
		return err
	})
	if err == nil {
		c.start(s)
	}
	return []byte(made.Name), err
}
