package links

import (
	"cmp"
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// localEnd is an end in this cluster. It has no socket.
type localEnd struct {
	*broker.Conn
	cluster string
}

func (r *runner) connectLocally(ctx context.Context, vhost string, vouched bool) (end, error) {
	author, err := r.author()
	if err != nil {
		return nil, err
	}
	core := r.supervisor.config.Broker
	conn, err := core.Connect(ctx, author, vhost, broker.ConnInfo{
		Listing: activity.Connection{Protocol: "Direct 0-9-1", Properties: amqp.SetFields(nil, amqp.Table{"connection_name": r.title()})},
		// An administrator could take the tag impersonator at any time.
		Vouched: vouched || author.Has(auth.Administrator),
	})
	return localEnd{conn, core.ClusterName()}, err
}

func (e localEnd) ClusterName() string { return e.cluster }

func (e localEnd) openChannel(ctx context.Context, wake func()) (*broker.Channel, error) {
	e.Notify(wake, func() {})
	return e.OpenChannel(ctx, 1)
}

type localSource struct {
	*broker.Conn
	subscription *broker.Subscription
	deliveries   []broker.Delivery
	ids          []broker.DeliveryID
}

// consume disregards NoAck: a transfer then acknowledges early, which costs nothing here.
func (e localEnd) consume(ctx context.Context, how client.Consumption, wake func()) (source, error) {
	channel, err := e.openChannel(ctx, wake)
	if err != nil {
		return nil, err
	}
	channel.Excuse()
	subscription, err := channel.Subscribe(ctx, how.Queue, broker.SubscribeOptions{
		Tag: cmp.Or(how.Tag, broker.RandomName("link-")), Prefetch: how.Prefetch, Limit: queue.Limit{Set: how.Paused}, Arguments: how.Arguments, AsStored: true,
	})
	if err != nil {
		return nil, err
	}
	subscription.Notify(wake)
	return &localSource{Conn: e.Conn, subscription: subscription}, nil
}

func (s *localSource) Pause(paused bool) { s.subscription.SetLimit(queue.Limit{Set: paused}) }

func (s *localSource) Take(ctx context.Context, into []transfer.Delivery, maxCount, maxBytes int) ([]transfer.Delivery, error) {
	deliveries, err := s.subscription.Next(ctx, s.deliveries[:0], maxCount, maxBytes)
	for _, d := range deliveries {
		into = append(into, transfer.Delivery{Message: d.Message, Tag: uint64(d.ID), Redelivered: d.Redelivered})
	}
	clear(deliveries)
	s.deliveries = deliveries
	return into, cmp.Or(s.Err(), err)
}

func (s *localSource) Ack(tags []uint64) {
	s.ids = s.ids[:0]
	for _, tag := range tags {
		s.ids = append(s.ids, broker.DeliveryID(tag))
	}
	s.subscription.Settle(queue.Ack, s.ids...)
}

type localDestination struct {
	*broker.Conn
	publisher *broker.Publisher
	mandatory bool
	outcomes  []broker.Outcome
}

var errQueueGone = errs.New(errs.NotFound, "its queue no longer exists")

func (e localEnd) publish(ctx context.Context, mandatory bool, wake func()) (transfer.Destination, error) {
	channel, err := e.openChannel(ctx, wake)
	if err != nil {
		return nil, err
	}
	channel.Describe(func(c *activity.Channel) { c.Confirms = true })
	return &localDestination{Conn: e.Conn, publisher: channel.Publisher(wake), mandatory: mandatory}, nil
}

func (d *localDestination) Send(m *transfer.Delivery, token uint64) (bool, error) {
	err := d.Err() // Send would count the message as discarded, but it is still ours.
	if err == nil {
		err = d.publisher.Send(&m.Message, broker.SendOptions{Token: token, Mandatory: d.mandatory, Confirm: true, Redelivered: m.Redelivered})
	}
	if errors.Is(err, broker.ErrBlocked) {
		return false, nil
	}
	return err == nil, err
}

func (d *localDestination) Outcomes(_ context.Context, into []transfer.Outcome) ([]transfer.Outcome, error) {
	d.outcomes = d.publisher.Outcomes(d.outcomes[:0])
	defer clear(d.outcomes)
	for _, outcome := range d.outcomes {
		if outcome.Returned != nil {
			return into, errQueueGone
		}
		into = append(into, transfer.Outcome{Token: outcome.Token, Confirmed: outcome.Accepted()})
	}
	return into, d.Err()
}
