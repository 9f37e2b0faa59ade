package mqttfront

import (
	"context"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// A session has at most so many subscriptions, and so many shared ones. One more is refused.
const maxSubscriptions, maxShares = 16 << 10, 64

// subscribe answers for every filter. A refusal by the core then ends the connection, as in RabbitMQ.
func (c *connection) subscribe(body []byte) error {
	id, asked, err := mqtt.ParseSubscribe(c.version, mqtt.TypeSubscribe, body)
	if err != nil {
		return err
	}
	var recalls []recall
	granted := make([]mqtt.Code, len(asked))
	for i, s := range asked {
		name, _, valid := mqtt.CutShare(s.Filter)
		switch {
		case err != nil:
		case name != "" && s.NoLocal:
			return mqtt.Errorf(mqtt.ProtocolError, "a shared subscription cannot be No Local")
		case !valid || !isBindable(s.Filter, name):
			granted[i] = mqtt.BadFilter
		case c.session.full(s.Filter, name != ""):
			granted[i] = mqtt.QuotaExceeded
		case name != "":
			s.QoS = min(s.QoS, 1) // Exactly once would tie a message to one member for good.
			granted[i], err = mqtt.Code(s.QoS), c.Wait(func(ctx context.Context) error { return c.joinAndRecord(ctx, s) })
		default:
			granted[i], err = mqtt.Code(s.QoS), c.Wait(func(ctx context.Context) error { return c.bind(ctx, s, &recalls) })
		}
		if err != nil {
			granted[i] = failureOf(err)
		}
	}
	c.Out.Send(mqtt.AppendSubAck(nil, c.version, mqtt.TypeSubAck, id, granted))
	for _, r := range recalls {
		c.out.addRecall(r)
	}
	return c.cause(err)
}

// isBindable reports whether the key, or the name of a shared queue, is short enough.
func isBindable(filter, share string) bool {
	if share != "" {
		return len(queuePrefix+filter) <= message.MaxName
	}
	return len(filter) <= message.MaxName
}

// failureOf keeps to the codes that a SUBACK and an UNSUBACK may have.
func failureOf(err error) mqtt.Code {
	if errs.KindOf(err) == errs.Forbidden {
		return mqtt.NotAuthorized
	}
	return mqtt.ImplementationError
}

func (s *session) full(filter string, shared bool) bool {
	if shared {
		return s.shared[filter] == nil && len(s.shared) >= maxShares
	}
	count := 0
	for _, from := range s.own {
		if from != nil && from.filters.get(patternOf(filter)) != nil {
			return false
		} else if from != nil {
			count += from.filters.count()
		}
	}
	return count >= maxSubscriptions
}

func (c *connection) binding(queue, filter string, arguments amqp.Table) topology.Binding {
	return topology.Binding{Source: c.options.Exchange, Destination: queue, Key: bindingKey(filter), Arguments: arguments}
}

// bind adds the new binding before it removes any that it replaces, so that no message falls between them.
func (c *connection) bind(ctx context.Context, asked mqtt.Subscription, recalls *[]recall) error {
	qos := min(asked.QoS, 1)
	b := c.binding(queueName(c.clientID, qos), asked.Filter, argumentsOf(asked))
	if err := c.Core.CheckBinding(ctx, b); err != nil {
		return err
	}
	from, err := c.ownSource(ctx, qos)
	if err != nil {
		return err
	}
	s, same := newSubscription(asked, b), func(other topology.Binding) bool {
		return other.Destination == b.Destination && amqp.Fingerprint(other.Arguments) == amqp.Fingerprint(b.Arguments)
	}
	old := c.session.bindingsOf(s.pattern)
	from.filters.set(s.pattern, s)
	if err := c.Core.Bind(ctx, b); err != nil {
		return err
	}
	if other := c.session.own[1-qos]; other != nil {
		other.filters.set(s.pattern, nil)
	}
	if asked.RetainHandling == mqtt.RetainedAlways || asked.RetainHandling == mqtt.RetainedIfNew && old == nil {
		*recalls = append(*recalls, recall{s, from, c.Core.Store(topology.RetainedStore).Match(b.Key)})
	}
	return c.unbind(ctx, slices.DeleteFunc(old, same))
}

func (s *session) bindingsOf(pattern string) (bindings []topology.Binding) {
	for _, from := range s.own {
		if from != nil && from.filters.get(pattern) != nil {
			bindings = append(bindings, from.filters.get(pattern).bindings...)
		}
	}
	return bindings
}

func (c *connection) unbind(ctx context.Context, bindings []topology.Binding) error {
	for _, b := range bindings {
		if err := c.Core.Unbind(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) unsubscribe(body []byte) error {
	id, asked, err := mqtt.ParseSubscribe(c.version, mqtt.TypeUnsubscribe, body)
	if err != nil {
		return err
	}
	results := make([]mqtt.Code, len(asked))
	for i := 0; i < len(asked) && err == nil; i++ {
		err = c.Wait(func(ctx context.Context) (err error) {
			results[i], err = c.remove(ctx, asked[i].Filter)
			return err
		})
	}
	if err == nil {
		c.Out.Send(mqtt.AppendSubAck(nil, c.version, mqtt.TypeUnsubAck, id, results))
	}
	return c.cause(err)
}

func (c *connection) remove(ctx context.Context, filter string) (mqtt.Code, error) {
	s, pattern := &c.session, patternOf(filter)
	if from := s.shared[filter]; from != nil {
		from.Cancel()
		delete(s.shared, filter)
		return mqtt.Success, c.describeQueues(ctx)
	}
	bindings := s.bindingsOf(pattern)
	if bindings == nil {
		return mqtt.NoSubscription, nil
	}
	c.out.dropRecall(pattern)
	err := c.unbind(ctx, bindings)
	for _, from := range s.own {
		if from != nil {
			from.filters.set(pattern, nil)
		}
	}
	return mqtt.Success, err
}

// joinAndRecord makes the membership a part of a session that outlives the connection.
func (c *connection) joinAndRecord(ctx context.Context, s mqtt.Subscription) error {
	if err := c.join(ctx, s); err != nil || c.session.expiry == 0 {
		return err
	}
	if _, err := c.ownSource(ctx, 1); err != nil {
		return err
	}
	return c.describeQueues(ctx)
}

// join consumes from the one queue of a shared subscription. That outlives its last member by the longest expiry that any has had.
func (c *connection) join(ctx context.Context, s mqtt.Subscription) error {
	name, whole := queuePrefix+s.Filter, s.Filter
	_, s.Filter, _ = mqtt.CutShare(whole)
	b := c.binding(name, s.Filter, nil)
	err := c.Core.CheckBinding(ctx, b)
	from := c.session.shared[whole]
	joins := from == nil
	if err == nil && joins {
		from, err = c.consumeShared(ctx, name)
	}
	if err != nil {
		return err
	}
	if c.session.shared == nil {
		c.session.shared = map[string]*source{}
	}
	c.session.shared[whole] = from
	if from.filters.set(patternOf(s.Filter), newSubscription(s)); joins && c.accepted.Load() {
		c.listenTo(from)
	}
	if err := c.Core.Bind(ctx, b); err != nil {
		return err
	}
	return c.prolong(ctx, name)
}

// consumeShared tries again, since the queue may expire, or another member may change it, under a declaration.
func (c *connection) consumeShared(ctx context.Context, name string) (from *source, err error) {
	for range 3 {
		if from, err = c.consume(ctx, name, 1, false); errs.KindOf(err) != errs.NotFound {
			break
		}
		if _, err := c.Core.DeclareQueue(ctx, expiring(name, newQueueExpiry)); err != nil && c.Core.Lookup(name) == nil {
			return nil, err
		}
	}
	return from, err
}

func (c *connection) prolong(ctx context.Context, name string) error {
	q := c.Core.Lookup(name)
	if q == nil {
		return topology.NoQueue(c.Core.VHost(), name)
	}
	if ms, expires := amqp.Integer(q.Arguments["x-expires"]); !expires || ms >= c.session.expiry.Milliseconds() {
		return nil
	}
	arguments := maps.Clone(q.Arguments)
	arguments["x-expires"] = c.session.expiry.Milliseconds()
	return c.Core.SetQueueArguments(ctx, name, arguments)
}
