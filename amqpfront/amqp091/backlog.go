package amqp091

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// backlog is the commands of a channel that have not finished: an operation that waits for the cluster,
// and those that are parked behind it or behind a publish that is blocked.
type backlog struct {
	running     frame.Method // or zero
	runningSize int          // of its command, in bytes
	afterAnswer []byte       // frames to send when it ends
	parked      []*frame.Command
	closes      int  // among the parked
	gaveUp      bool // a blocked publish was abandoned, so no later settlement may take effect
}

// charge counts the command if it has begun an operation.
func (b *backlog) charge(l *front.Load, command *frame.Command) {
	if b.running != 0 {
		b.runningSize = command.Size()
		l.AddRunning(b.runningSize)
	}
}

// dispatch runs a command, which points into the read buffer, or parks a copy.
func (ch *channel) dispatch(command *frame.Command) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if !ch.mustWait() && ch.run(command) {
		return
	}
	b := &ch.backlog
	ch.anticipate(command)
	b.parked = append(b.parked, command.Clone())
	ch.conn.Load.Park(command.Size(), 1)
	if command.Method == frame.ChannelClose {
		b.closes++
		ch.resume()
	}
}

// mustWait reports whether earlier commands stand in the next one's way. Not even an ack passes a
// blocked publish: that may be the only other copy of the message.
func (ch *channel) mustWait() bool { return ch.busy() || len(ch.backlog.parked) > 0 }

func (ch *channel) busy() bool {
	return ch.backlog.running != 0 || ch.publisher.unsent() > 0 && ch.state == channelOpen && ch.conn.Running()
}

// resume runs the parked commands for as long as they can.
func (ch *channel) resume() {
	b := &ch.backlog
	for len(b.parked) > 0 && !ch.busy() && ch.run(b.parked[0]) {
		if b.parked[0].Method == frame.ChannelClose {
			b.closes--
		}
		ch.conn.Load.Park(b.parked[0].Size(), -1)
		if b.parked[0], b.parked = nil, b.parked[1:]; len(b.parked) == 0 {
			b.parked = nil
		}
	}
	ch.sendSettlements()
	ch.conn.Changed.Fire()
}

// begin runs an operation that may wait, on a goroutine of its own and without the mutex. The channel's
// later commands are parked until it returns. The channel may fail meanwhile, but is not opened anew.
func (ch *channel) begin(method frame.Method, operation func(context.Context) error) {
	c, b := ch.conn, &ch.backlog
	b.running = method
	c.Load.Operations.Add(1)
	c.Go(func() {
		ctx, cancel := context.WithTimeout(c.Context(), front.OperationTimeout)
		defer cancel()
		err := operation(ctx)
		ch.locked(func() {
			if err != nil && c.Context().Err() == nil {
				ch.fail(err, method)
			}
			if len(b.afterAnswer) > 0 {
				ch.send(b.afterAnswer)
			}
			c.Load.AddRunning(-b.runningSize)
			b.running, b.runningSize, b.afterAnswer = 0, 0, nil
			ch.resume()
		})
		c.Load.Operations.Add(-1)
		c.Changed.Fire()
		c.Out.Write()
	})
}

// ask is begin for an operation that returns its answer, which a no-wait method leaves unsent.
func (ch *channel) ask(method frame.Method, noWait bool, call func(context.Context) ([]byte, error)) {
	ch.begin(method, func(ctx context.Context) error {
		answer, err := call(ctx)
		if err == nil && !noWait {
			ch.locked(func() { ch.send(answer) })
		}
		return err
	})
}
