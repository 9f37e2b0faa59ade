package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// startConsumers subscribes to every queue on every node. Call drain after the last confirm: it waits for
// the last delivery, says when that came, and checks the deliveries against the publishes.
func (r *run) startConsumers(ctx context.Context) (drain func() (time.Time, error), err error) {
	var clients []*client
	var readers sync.WaitGroup
	var finished atomic.Bool
	stop := func() {
		finished.Store(true)
		for _, c := range clients {
			_ = c.socket.SetDeadline(time.Now())
		}
		readers.Wait()
		for _, c := range clients {
			c.close()
		}
	}
	for _, t := range r.targets {
		c, err := r.subscribe(ctx, t)
		if err != nil {
			stop()
			return nil, err
		}
		clients = append(clients, c)
		readers.Go(func() {
			if err := r.consume(c); !finished.Load() {
				r.fail(err)
			}
		})
	}
	return func() (time.Time, error) {
		r.phase.Store("draining")
		want := r.confirmed.Load() * r.copies()
		for ctx.Err() == nil && r.delivered.Load() < want {
			time.Sleep(pollInterval)
		}
		drained := time.Now()
		stop()
		if got := r.delivered.Load(); got != want || r.checksum.Load() != 0 {
			return drained, fmt.Errorf("messages were lost or repeated: %d deliveries do not match the %d that were due", got, want)
		}
		return drained, nil
	}, nil
}

func (r *run) subscribe(ctx context.Context, t target) (*client, error) {
	c, err := t.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.call(method(basicQos).u32(0).u16(uint16(r.Prefetch)).u8(0)); err != nil {
		c.close()
		return nil, err
	}
	const noWait = 8
	for _, name := range r.queues {
		c.send(frameMethod, 1, method(basicConsume).u16(0).short(name).short(name).u8(noWait).table(nil))
	}
	return c, nil
}

// consume acknowledges each delivery until the connection ends.
func (r *run) consume(c *client) error {
	ack := method(basicAck).u64(0).u8(0)
	var body []byte
	for {
		if c.in.Buffered() == 0 {
			_ = c.out.Flush() // The read says why a connection broke.
		}
		kind, id, payload, err := c.next()
		switch {
		case err != nil:
			return err
		case id == basicDeliver: // The consumer's tag, then the delivery's.
			if len(payload) < 5 || len(payload) < 13+int(payload[4]) {
				return errNotAMQP
			}
			copy(ack[4:12], payload[5+int(payload[4]):])
		case kind == frameBody:
			if body = append(body, payload...); len(body) < r.Size {
				continue
			}
			c.send(frameMethod, 1, ack)
			if err := r.receive(body); err != nil {
				return err
			}
			body = body[:0]
		}
	}
}

func (r *run) receive(body []byte) error {
	if !bytes.Equal(body[stampBytes:], r.filler[stampBytes:]) {
		return errors.New("a body arrived damaged")
	}
	stamp := be.Uint64(body)
	r.checksum.Add(-stamp)
	r.latencies.Load().add(time.Since(r.epoch) - time.Duration(stamp))
	r.delivered.Add(1)
	return nil
}
