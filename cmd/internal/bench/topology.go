package bench

import (
	"context"
	"fmt"
)

// durable is that flag of a queue's or an exchange's declaration.
const durable = 2

const keyHeader = "key"

// declare spreads the declarations over the nodes, since RabbitMQ puts a leader where its queue is declared.
func (r *run) declare(ctx context.Context) error {
	var nodes []*client
	for _, t := range r.targets {
		c, err := t.dial(ctx)
		if err != nil {
			return err
		}
		defer c.close()
		nodes = append(nodes, c)
	}
	kind := "direct"
	if r.Fanout {
		kind = "fanout"
	}
	if err := nodes[0].call(method(exchangeDeclare).u16(0).short(r.exchange).short(kind).u8(durable).table(nil)); err != nil {
		return fmt.Errorf("cannot declare exchange %s: %w", r.exchange, err)
	}
	arguments := fields{}.short("x-queue-type").u8('S').long(r.QueueType)
	if r.Keys > 0 {
		arguments = arguments.short("x-order-by").u8('S').long("header:" + keyHeader)
	}
	for i := range r.Queues {
		name := fmt.Sprintf("%s.%d", r.exchange, i)
		r.queues = append(r.queues, name)
		err := nodes[i%len(nodes)].call(
			method(queueDeclare).u16(0).short(name).u8(durable).table(arguments),
			method(queueBind).u16(0).short(name).short(r.exchange).short(name).u8(0).table(nil))
		if err != nil {
			return fmt.Errorf("cannot declare queue %s: %w", name, err)
		}
	}
	return nil
}

// remove deletes what the run made, through the first node that will.
func (r *run) remove(ctx context.Context) (err error) {
	if len(r.queues) == 0 {
		return nil
	}
	var deletes []fields
	for _, name := range r.queues {
		deletes = append(deletes, method(queueDelete).u16(0).short(name).u8(0))
	}
	deletes = append(deletes, method(exchangeDelete).u16(0).short(r.exchange).u8(0))
	for _, t := range r.targets {
		var c *client
		if c, err = t.dial(ctx); err == nil {
			err = c.call(deletes...)
			c.close()
		}
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("the exchange and queues whose names begin with %s are left behind: %w", r.exchange, err)
}
