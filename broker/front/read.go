package front

import (
	"context"
	"io"

	"github.com/trefoil-mq/trefoil/internal/input"
)

// What a front needs that does one request at a time, on the goroutine that reads. Each fails with ErrGone once the client has.

// Fill sends the answers so far, and waits for more bytes.
func (c *Conn) Fill() error {
	if c.Out.Flush(); c.In.Fill() != nil {
		return ErrGone
	}
	return nil
}

// Admit waits until the node has room for more from this client, and for so many bytes that it has announced.
func (c *Conn) Admit(announced int) error {
	if c.Running() && !c.MayRead(announced) {
		if c.Out.Flush(); !c.AwaitRoom() && !c.Closing() {
			return ErrGone
		}
	}
	return nil
}

// Take returns the next n bytes, which stay good until the next read. The caller has checked n against its limits.
func (c *Conn) Take(n int) ([]byte, error) {
	if n > input.MaxBuffered {
		return c.takeLarge(n)
	}
	for len(c.In.Bytes()) < n {
		if err := c.Fill(); err != nil {
			return nil, err
		}
	}
	return c.In.Take(n)
}

func (c *Conn) takeLarge(n int) ([]byte, error) {
	if err := c.Admit(n); err != nil {
		return nil, err
	}
	c.Out.Flush()
	taken := make([]byte, n)
	if _, err := io.ReadFull(c.In, taken); err != nil {
		return nil, ErrGone
	}
	return taken, nil
}

// Wait runs what may need the cluster, for OperationTimeout at most.
func (c *Conn) Wait(do func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(c.ctx, OperationTimeout)
	defer cancel()
	c.Out.Flush()
	c.Pause(func() { err = do(ctx) })
	return err
}
