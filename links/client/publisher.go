package client

import (
	"cmp"
	"context"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// Publisher is a transfer.Destination. Closing it closes its connection.
type Publisher struct {
	conn      *Conn
	mandatory bool
	wake      func()

	mu       sync.Mutex
	last     uint64
	tokens   seqmap.Map[uint64] // of the publishes that have no outcome, by their number
	outcomes []transfer.Outcome
	blocked  string
}

// Publish makes the connection a publisher. With mandatory, a message that reaches no queue ends it.
func (c *Conn) Publish(ctx context.Context, mandatory bool, wake func()) (*Publisher, error) {
	p := &Publisher{conn: c, mandatory: mandatory, wake: wake}
	_, err := c.call(ctx, frame.SelectConfirms(channel), frame.ConfirmSelectOK)
	c.publisher.Store(p)
	return p, err
}

// Send implements transfer.Destination.
func (p *Publisher) Send(d *transfer.Delivery, token uint64) (bool, error) {
	p.mu.Lock()
	p.last++
	p.tokens.Add(p.last, token)
	p.mu.Unlock()
	p.conn.out.gather(func(dst []byte) []byte {
		dst = frame.Publish{Exchange: d.Exchange, Key: d.Key, Mandatory: p.mandatory}.Append(dst, channel)
		m := d.As091()
		return frame.AppendContent(dst, channel, m.Properties, m.Body, p.conn.frameMax)
	})
	return true, nil
}

func (p *Publisher) confirm(command *frame.Command) error {
	answer, err := frame.DecodeSettlement(command.Method, command.Arguments)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	resolve := func(number uint64) {
		if token := p.tokens.Find(number); token != nil {
			p.outcomes = append(p.outcomes, transfer.Outcome{Token: *token, Confirmed: command.Method == frame.BasicAck})
			p.tokens.Remove(number)
		}
	}
	for oldest, ok := p.tokens.Oldest(); answer.Multiple && ok && oldest < answer.Tag; oldest, ok = p.tokens.Oldest() {
		resolve(oldest)
	}
	resolve(answer.Tag)
	return nil
}

// Outcomes implements transfer.Destination.
func (p *Publisher) Outcomes(_ context.Context, into []transfer.Outcome) ([]transfer.Outcome, error) {
	p.conn.out.flush()
	p.mu.Lock()
	defer p.mu.Unlock()
	into, p.outcomes = append(into, p.outcomes...), p.outcomes[:0]
	return into, context.Cause(p.conn.ctx)
}

func (p *Publisher) setBlocked(blocked bool, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.blocked = ""; blocked {
		p.blocked = cmp.Or(reason, "no reason was given")
	}
}

// Blocked implements transfer.Destination.
func (p *Publisher) Blocked() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.blocked
}

// Close implements transfer.Destination.
func (p *Publisher) Close(ctx context.Context) { p.conn.Close(ctx) }
