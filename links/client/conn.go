package client

import (
	"context"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Conn is a connection to a broker. It is safe for concurrent use.
type Conn struct {
	transport
	reader   reader
	frameMax int
	cluster  string

	calling     wake.Turn
	channelOpen bool // belongs to whoever has the turn
	answers     chan answer

	consumer  atomic.Pointer[Consumer]
	publisher atomic.Pointer[Publisher]
}

type answer struct {
	method    frame.Method
	arguments []byte
	refusal   error
}

const channel = 1

// ClusterName is what the broker calls its cluster.
func (c *Conn) ClusterName() string { return c.cluster }

// call sends a method on the channel, and returns the arguments of the answer. It opens the channel
// again if a refusal has closed it.
func (c *Conn) call(ctx context.Context, request []byte, expected frame.Method) ([]byte, error) {
	if !c.calling.Take(ctx) {
		return nil, context.Cause(ctx)
	}
	defer c.calling.Release()
	if !c.channelOpen {
		if _, err := c.exchange(ctx, frame.OpenChannel(channel), frame.ChannelOpenOK); err != nil {
			return nil, err
		}
	}
	arguments, err := c.exchange(ctx, request, expected)
	c.channelOpen = err == nil
	return arguments, err
}

func (c *Conn) exchange(ctx context.Context, request []byte, expected frame.Method) ([]byte, error) {
	c.out.send(request)
	select {
	case a := <-c.answers:
		if a.refusal != nil || a.method == expected {
			return a.arguments, a.refusal
		}
		c.fail(errs.New(errs.Malformed, "the broker answered with method %d.%d, which was not asked for", a.method>>16, uint16(a.method)))
	case <-ctx.Done():
		c.fail(context.Cause(ctx)) // Its answer would be taken for that of the next call.
	case <-c.ctx.Done():
	}
	return nil, context.Cause(c.ctx)
}

// Close says goodbye, unless ctx has ended, and then hangs up. It waits for an answer only while the
// broker reads, which a blocked one does not.
func (c *Conn) Close(ctx context.Context) {
	var goodbye []byte
	if p := c.publisher.Load(); p == nil || p.Blocked() == "" {
		goodbye = frame.Close(0, frame.Errorf(frame.ReplySuccess, "goodbye"), 0)
	}
	c.hangUp(ctx, goodbye)
}
