package workload

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

const (
	redialPause = 100 * time.Millisecond
	// heartbeat is long, so that it is the broker that decides when a connection ends.
	heartbeat = 2 * time.Minute
	// callTimeout bounds the work before the first fault and after the last.
	callTimeout = time.Minute
)

// A client is one connection with one channel.
type client struct {
	*Workload
	id         history.Connection
	connection *amqp.Connection
	channel    *amqp.Channel
	closed     <-chan *amqp.Error // Tells why the channel or its connection ended.
}

// keep plays a role on a node until ctx ends, on a new connection after each failure. A role
// returns nil only when it has nothing more to do.
func (w *Workload) keep(ctx context.Context, owner *sync.WaitGroup, node Node, role func(*client) error) {
	owner.Go(func() {
		for ctx.Err() == nil && w.play(w.running, node, role) != nil {
			time.Sleep(redialPause)
		}
	})
}

// once plays a role on one connection, which is cut after callTimeout.
func (w *Workload) once(node Node, role func(*client) error) error {
	ctx, cancel := context.WithTimeout(w.running, callTimeout)
	defer cancel()
	return w.play(ctx, node, role)
}

func (w *Workload) play(ctx context.Context, node Node, role func(*client) error) error {
	c := &client{Workload: w, id: history.Connection(w.connections.Add(1))}
	c.record(history.Event{Kind: history.Connecting, Node: node.Index()})
	var socket net.Conn
	release := func() bool { return false }
	err := c.open(node.URL(), func(network, address string) (_ net.Conn, err error) {
		if socket, err = node.Dial(network, address); err == nil {
			release = context.AfterFunc(ctx, func() { _ = socket.Close() })
		}
		return socket, err
	})
	if err == nil {
		err = role(c)
	}
	if err != nil && w.running.Err() == nil {
		c.recordInterruption(err)
	}
	if release() {
		_ = socket.Close() // A polite close would wait for a frozen node.
	}
	return err
}

func (c *client) open(url string, dial func(network, address string) (net.Conn, error)) (err error) {
	if c.connection, err = amqp.DialConfig(url, amqp.Config{Dial: dial, Heartbeat: heartbeat}); err != nil {
		return err
	}
	return c.openChannel()
}

func (c *client) openChannel() (err error) {
	if c.channel, err = c.connection.Channel(); err != nil {
		return err
	}
	c.closed = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	return nil
}

func (c *client) recordInterruption(err error) {
	// A call on a channel that has ended says only that; the broker's reason comes separately.
	select {
	case reason := <-c.closed:
		if reason != nil {
			err = reason
		}
	default:
	}
	event := history.Event{Kind: history.Interrupted, Text: err.Error()}
	if reply := (*amqp.Error)(nil); errors.As(err, &reply) && reply.Server {
		event.Code = reply.Code
	}
	c.record(event)
}

// ended turns what came from c.closed into an error.
func ended(reason *amqp.Error) error {
	if reason == nil {
		return amqp.ErrClosed
	}
	return reason
}

func (c *client) record(e history.Event) {
	e.Connection = c.id
	c.Record(e)
}
