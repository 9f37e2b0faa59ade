package links

import (
	"context"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// purposeArgument marks the queues and exchanges that a link keeps upstream.
const purposeArgument = "x-internal-purpose"

// openDownstream is the destination of every federation link. A queue must take each message, and an exchange need not.
func (r *runner) openDownstream(ctx context.Context, wake func()) (transfer.Destination, error) {
	return openEnd(ctx, r, []link.URI{{VHost: r.vhost}}, false, func(e end, _ link.URI) (transfer.Destination, error) {
		return e.publish(ctx, r.kind == link.OfQueue, wake)
	})
}

// openUpstream connects, shows where to, and has prepare make the source.
func (r *runner) openUpstream(ctx context.Context, prepare func(end, link.URI) (transfer.Source, error)) (transfer.Source, error) {
	return openEnd(ctx, r, r.upstream.URIs, false, func(e end, uri link.URI) (transfer.Source, error) {
		r.update(func(status *link.Status) { status.Source.URI = uri.String() })
		return prepare(e, uri)
	})
}

func (r *runner) consumption(queue string) client.Consumption {
	return client.Consumption{Queue: queue, Prefetch: r.upstream.Prefetch, NoAck: r.upstream.AckMode == link.NoAck}
}

// distrust removes a user id, which names a user of the upstream.
func (r *runner) distrust(p *amqp.Properties) {
	if !r.upstream.TrustUserID {
		p.Flags &^= amqp.FlagUserID
	}
}

// attended is a source beside which a goroutine works on the same end. If that fails, so does the source.
type attended struct {
	transfer.Source
	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
}

func attend(ctx context.Context, s transfer.Source, wake func(), work func(context.Context) error) transfer.Source {
	a := &attended{Source: s, done: make(chan struct{})}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	go func() {
		defer close(a.done)
		a.cancel(work(a.ctx))
		wake()
	}()
	return a
}

func (a *attended) Take(ctx context.Context, into []transfer.Delivery, maxCount, maxBytes int) ([]transfer.Delivery, error) {
	if a.ctx.Err() != nil {
		return into, context.Cause(a.ctx)
	}
	return a.Source.Take(ctx, into, maxCount, maxBytes)
}

func (a *attended) Close(ctx context.Context) {
	a.cancel(nil)
	<-a.done
	a.Source.Close(ctx)
}
