package mqttfront

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// session is a client's queues. One holds what its subscriptions at QoS 0 match, and one the rest. Each is made at
// its first subscription. They are exclusive if the session ends with the connection, and otherwise expire.
// It belongs to the goroutine that reads.
type session struct {
	expiry time.Duration
	// durable means that it outlives the connection, or has outlived an earlier one. Only then does it have records.
	durable bool
	// marked means that a record says that it exists, since no queue does.
	marked bool
	own    [2]*source
	shared map[string]*source // by the whole filter
}

// source is a queue that a connection consumes, and the subscriptions that feed it.
type source struct {
	*broker.Subscription
	queue   string
	qos     uint8 // of a message that no subscription matches
	filters filters
}

const (
	queuePrefix = "mqtt-subscription-"
	// sharesArgument lists, on a session's queue, the shared subscriptions that it is a member of.
	sharesArgument = "x-mqtt-shared-subscriptions"
	// newQueueExpiry keeps a queue until its consumer is there. It is also the least that a shared one outlives its members.
	newQueueExpiry = time.Minute
	// prefetch is how many messages of one queue a client may leave unacknowledged.
	prefetch = 100
)

func queueName(clientID string, qos uint8) string {
	return queuePrefix + clientID + "qos" + strconv.Itoa(int(qos))
}

// beginSession resumes the client's session or discards it, and reports which.
func (c *connection) beginSession(ctx context.Context, clean bool) (present bool, err error) {
	s := &c.session
	if err := c.cancelWill(ctx); err != nil {
		return false, err
	}
	kept, err := c.records().load(ctx)
	if err == nil && !clean {
		present, err = c.resumeQueues(ctx)
	}
	if err == nil && present && kept.marked { // A node failed as it made the first queue.
		err = c.records().unmark(ctx)
	}
	if err != nil {
		return false, err
	}
	s.marked = kept.marked && !clean && !present
	if present = present || s.marked; present {
		err = c.resumeFlights(ctx, kept)
	} else {
		err = c.discardSession(ctx, c.Core, kept)
	}
	if s.durable = present || s.expiry > 0; err == nil && s.durable && s.own == [2]*source{} {
		s.marked, err = c.records().mark(ctx, s.expiry+recordLifetime)
	}
	return present, err
}

// resumeQueues reports false if the session has none, or one of them has just expired.
func (c *connection) resumeQueues(ctx context.Context) (bool, error) {
	s := &c.session
	var shares []mqtt.Subscription
	for qos := range uint8(len(s.own)) {
		q := c.Core.Lookup(queueName(c.clientID, qos))
		if q == nil || q.Exclusive() {
			continue
		}
		from, err := c.consume(ctx, q.Name, qos, true)
		if errs.KindOf(err) == errs.NotFound {
			return false, nil
		} else if err != nil {
			return false, err
		}
		for _, b := range c.Core.BindingsOf(q.Name) {
			if b.Source == c.options.Exchange {
				from.filters.add(subscriptionOf(b, qos))
			}
		}
		s.own[qos], shares = from, append(shares, sharesOf(q.Arguments)...)
	}
	for _, share := range shares {
		if err := c.join(ctx, share); err != nil {
			return false, err
		}
	}
	return s.own != [2]*source{}, c.describeQueues(ctx)
}

func (c *connection) discardSession(ctx context.Context, through *broker.Conn, kept keptRecords) error {
	for qos, from := range c.session.own {
		if from != nil {
			from.Cancel()
		}
		if q := through.Lookup(queueName(c.clientID, uint8(qos))); q != nil && !q.Exclusive() {
			if _, err := through.DeleteQueue(ctx, q.Name, false, false); err != nil {
				return err
			}
		}
	}
	c.session.own = [2]*source{}
	return recordsOf(through, c.clientID).remove(ctx, kept.keys...)
}

func (c *connection) consume(ctx context.Context, name string, qos uint8, exclusive bool) (*source, error) {
	s, err := c.channel.Subscribe(ctx, name, broker.SubscribeOptions{
		Tag: c.clientID, Exclusive: exclusive, NoAck: qos == 0, Prefetch: min(prefetch, c.out.limit) * int(qos), AsStored: true,
	})
	return &source{Subscription: s, queue: name, qos: qos}, err
}

// ownSource makes the session's queue for a QoS of 0 or 1, if it is missing.
func (c *connection) ownSource(ctx context.Context, qos uint8) (from *source, err error) {
	s, name := &c.session, queueName(c.clientID, qos)
	if s.own[qos] != nil {
		return s.own[qos], nil
	}
	// A declaration of the client's last connection may arrive late, if that connection's node has died.
	from, err = c.replaceQueue(ctx, name, qos)
	for i := 0; i < lockedRetries && errs.KindOf(err) == errs.Locked && wake.Sleep(ctx, lockedPause, nil); i++ {
		from, err = c.replaceQueue(ctx, name, qos)
	}
	if err != nil {
		return nil, err
	}
	s.own[qos] = from
	if c.listenTo(from); s.marked {
		s.marked, err = false, c.records().unmark(ctx)
	}
	if err != nil {
		return nil, err
	}
	return from, c.describeQueues(ctx)
}

const lockedRetries, lockedPause = 20, 100 * time.Millisecond

// replaceQueue declares and consumes a session's queue, in place of an exclusive one that an earlier connection has left.
func (c *connection) replaceQueue(ctx context.Context, name string, qos uint8) (from *source, err error) {
	s := &c.session
	switch err = c.Core.DiscardExclusive(ctx, name); {
	case err != nil:
	case s.expiry == 0 && qos == 0:
		from = &source{queue: name}
		from.Subscription, err = c.channel.SubscribeToRelay(ctx, name, broker.SubscribeOptions{Tag: c.clientID, AsStored: true})
	default:
		d := broker.QueueDeclaration{Name: name, Exclusive: true}
		if s.expiry > 0 {
			d = expiring(name, max(s.expiry, newQueueExpiry))
		}
		if _, err = c.Core.DeclareQueue(ctx, d); err == nil {
			from, err = c.consume(ctx, name, qos, true)
		}
	}
	return from, err
}

// expiring names the type, since a vhost's default may be one that cannot expire.
func expiring(name string, after time.Duration) broker.QueueDeclaration {
	return broker.QueueDeclaration{Name: name, Durable: true, Arguments: amqp.Table{"x-queue-type": "classic", "x-expires": after.Milliseconds()}}
}

// describeQueues brings their arguments up to date with the session's expiry and its shared subscriptions.
func (c *connection) describeQueues(ctx context.Context) error {
	for qos := range c.session.own {
		q := c.Core.Lookup(queueName(c.clientID, uint8(qos)))
		if c.session.own[qos] == nil || q == nil || q.Exclusive() {
			continue
		}
		arguments := amqp.Table{}
		maps.Copy(arguments, q.Arguments)
		arguments["x-expires"] = max(c.session.expiry.Milliseconds(), 1)
		if delete(arguments, sharesArgument); qos == 1 && len(c.session.shared) > 0 {
			arguments[sharesArgument] = c.session.listShares()
		}
		if !amqp.Equal(arguments, q.Arguments) {
			if err := c.Core.SetQueueArguments(ctx, q.Name, arguments); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *session) listShares() (list []any) {
	for _, filter := range slices.Sorted(maps.Keys(s.shared)) {
		share := s.shared[filter].filters.only()
		options := optionsTable(share)
		options[filterArgument], list = filter, append(list, options)
	}
	return list
}

func sharesOf(arguments amqp.Table) (shares []mqtt.Subscription) {
	list, _ := arguments[sharesArgument].([]any)
	for _, element := range list {
		options, _ := element.(amqp.Table)
		filter, _ := options[filterArgument].(string)
		if name, _, valid := mqtt.CutShare(filter); name != "" && valid {
			shares = append(shares, optionsOf(filter, options))
		}
	}
	return shares
}

// leaveTimeout bounds what is done for a client after its connection has closed.
const leaveTimeout = 5 * time.Second

// leave sends the will, and starts the session's time running. The connection is closed, so it opens one for that.
func (c *connection) leave() {
	s := &c.session
	ends := s.durable && s.expiry == 0
	if c.will == nil && !ends && !s.marked {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	report := func(what string, err error) {
		if err != nil {
			c.LogRefusal(errs.KindOf(err), "could not "+what, "client_id", c.clientID, "reason", err.Error())
		}
	}
	through, err := c.Broker().Connect(ctx, c.Core.Principal(), c.Core.VHost(), broker.ConnInfo{Listing: c.Listing, Transient: true, ClientID: c.clientID})
	if report("act for a client that has gone", err); err != nil {
		return
	}
	defer through.Close(ctx)
	if c.will != nil {
		report("send a will", c.sendWill(ctx, through, c.will))
	}
	if own := recordsOf(through, c.clientID); ends {
		kept, err := own.load(ctx)
		report("end a session", cmp.Or(err, c.discardSession(ctx, through, kept)))
	} else if s.marked {
		_, err := own.mark(ctx, s.expiry)
		report("note when a session expires", err)
	}
}
