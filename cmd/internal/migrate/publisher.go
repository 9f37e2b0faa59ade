package migrate

import (
	"context"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// publisher is a queue of RabbitMQ as a destination. Publishing a message to its own exchange would copy it to
// other queues, and the default exchange would replace its key. So it goes through a funnel: a fanout that
// leads to this queue alone.
type publisher struct {
	*client.Publisher
	queue  string
	funnel []byte
}

func (p *Plan) openPublisher(ctx context.Context, q QueueName, wake func()) (_ transfer.Destination, err error) {
	conn, err := p.Destination.dial(ctx, string(q.VHost))
	if err != nil {
		return nil, err
	}
	funnel := fmt.Sprintf("%s-%016x", p.user(), xxhash.Sum64String(string(q.Name)))
	to := &publisher{queue: string(q.Name), funnel: []byte(funnel)}
	if err = conn.DeclareExchange(ctx, topology.Exchange{Name: funnel, Type: "fanout", Durable: true}); err == nil {
		err = conn.Bind(ctx, topology.Binding{Source: funnel, Destination: to.queue})
	}
	if err == nil {
		to.Publisher, err = conn.Publish(ctx, true, wake)
	}
	if err != nil {
		conn.Close(ctx)
		return nil, err
	}
	return to, nil
}

// Send leaves a message on the default exchange if that leads it to this queue and no other.
func (p *publisher) Send(d *transfer.Delivery, token uint64) (bool, error) {
	sent := *d
	view, _ := d.View() // The destination judges properties that cannot be read.
	if _, copied := view.Header("CC"); len(d.Exchange) > 0 || string(d.Key) != p.queue || copied {
		sent.Exchange = p.funnel
	}
	return p.Publisher.Send(&sent, token)
}

func (p *Plan) deleteFunnels(ctx context.Context) error {
	exchanges, err := get[[]QueueName](ctx, p.Destination, "columns=vhost,name", "exchanges")
	for _, x := range exchanges {
		if err == nil && strings.HasPrefix(string(x.Name), p.user()+"-") {
			err = p.Destination.inVHost(ctx, string(x.VHost), func(conn *client.Conn) error { return conn.DeleteExchange(ctx, string(x.Name), false) })
		}
	}
	return err
}
