package links

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// queueLink moves messages from an upstream queue, but only while the queue here has a consumer with nothing
// to do. Its own consumer has a negative priority, so it comes after the upstream's, and it does not count
// as one there: two queues that are each other's upstream would otherwise pass messages to and fro.
type queueLink struct{ *runner }

// A link looks at its queue this often while messages move, and ever more rarely when none do.
const (
	shortestLook = 5 * time.Millisecond
	longestLook  = 250 * time.Millisecond
)

func (l queueLink) retire(*spec) {}

func (l queueLink) attempt() error {
	var moved wake.Signal
	var uri string
	return l.move(transfer.Transfer{
		OpenDestination: l.openDownstream, Window: l.upstream.Prefetch,
		OpenSource: func(ctx context.Context, wake func()) (transfer.Source, error) {
			return l.openUpstream(ctx, func(e end, at link.URI) (transfer.Source, error) {
				uri = at.String()
				consumer, err := l.subscribe(ctx, e, wake)
				if err != nil {
					return nil, err
				}
				return attend(l.ctx, consumer, wake, func(ctx context.Context) error { return l.followDemand(ctx, consumer, &moved) }), nil
			})
		},
		Adapt: func(d *transfer.Delivery) bool { return l.adapt(d, uri) },
		Observe: func(p transfer.Progress) {
			if p.Confirmed > 0 {
				moved.Fire()
			}
		},
	}, l.upstream.AckMode)
}

// subscribe declares a missing upstream queue like the one here.
func (l queueLink) subscribe(ctx context.Context, e end, wake func()) (source, error) {
	q := l.supervisor.config.Table.Queue(l.vhost, l.name)
	if q == nil {
		return nil, topology.NoQueue(l.vhost, l.name)
	}
	if _, err := ensureQueue(ctx, e, broker.QueueDeclaration{Name: l.upstreamName, Durable: q.Durable, AutoDelete: q.AutoDelete, Arguments: q.Arguments}); err != nil {
		return nil, err
	}
	how := l.consumption(l.upstreamName)
	how.Tag, how.Arguments, how.Paused = l.upstream.ConsumerTag, amqp.Table{"x-priority": int64(-1)}, true
	return e.consume(ctx, how, wake)
}

func (l queueLink) followDemand(ctx context.Context, consumer source, moved *wake.Signal) error {
	config := l.supervisor.config
	for pause := shortestLook; ; pause = min(2*pause, longestLook) {
		next := moved.Next()
		q := config.Table.Queue(l.vhost, l.name)
		consumer.Pause(q == nil || !config.Hungry(q))
		if !wake.Sleep(ctx, shortestLook, nil) || !wake.Sleep(ctx, wake.UntilTick(pause), next) {
			return ctx.Err()
		}
		select {
		case <-next:
			pause = shortestLook / 2
		default:
		}
	}
}

func (l queueLink) adapt(d *transfer.Delivery, uri string) bool {
	exchange, key := string(d.Exchange), string(d.Key)
	d.Exchange, d.Key = nil, []byte(l.name)
	return changeProperties(d, func(p *amqp.Properties) bool {
		trail, visits := trailOf(p, topology.ReceivedFromHeader), int64(0)
		if _, known := p.Header("x-original-routing-key"); !known || trail == nil {
			p.SetHeaders(amqp.Table{"x-original-exchange": exchange, "x-original-routing-key": key})
		}
		if cc, ok := p.Header("CC"); ok { // On the default exchange it would name more queues.
			p.Headers = amqp.SetFields(p.Headers, amqp.Table{"x-original-cc": cc}, "CC")
		}
		trail = slices.DeleteFunc(trail, func(entry any) bool {
			hop, _ := entry.(amqp.Table)
			same := amqp.Equal(hop["uri"], uri) && amqp.Equal(hop["queue"], l.upstreamName)
			if same {
				visits, _ = amqp.Integer(hop["visit-count"])
			}
			return same
		})
		hop := amqp.Table{"uri": uri, "queue": l.upstreamName, "redelivered": d.Redelivered, "visit-count": visits + 1}
		p.SetHeaders(amqp.Table{topology.ReceivedFromHeader: prepend(hop, trail)})
		l.distrust(p)
		return true
	})
}
