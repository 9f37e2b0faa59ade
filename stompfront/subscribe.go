package stompfront

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stomp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// subscriptions finds them by the client's id, and by the number in the ids of their messages.
type subscriptions struct {
	byID     map[string]*subscription
	byNumber map[uint64]*subscription
	last     uint64
}

type subscription struct {
	core        *broker.Subscription
	id          string // or, if it is not named, its destination
	named       bool
	number      uint64
	destination destination
	// acks says that the client acknowledges, and cumulative that each time it does so for all before.
	acks, cumulative bool
	settledUpTo      broker.DeliveryID // the reading goroutine's

	mu    sync.Mutex
	sent  broker.DeliveryID
	ended bool
}

// maxRound bounds the messages that are loaded at once.
const maxRound = 1024

func idOf(f *stomp.Frame) (id string, named bool, _ error) {
	id, named = f.Lookup("id")
	switch {
	case named && (strings.HasPrefix(id, formTemporary) || len(id) > maxReceipt):
		return "", false, mistakef("Invalid id", "%s 'id' may not start with %s, or have more than %d bytes", f.Command, formTemporary, maxReceipt)
	case !named && f.Get("destination") == "":
		return "", false, mistakef("Missing destination or id", "%s must include a 'destination' or 'id' header", f.Command)
	case !named:
		id = f.Get("destination")
	}
	return strings.Clone(id), named, nil
}

func (c *connection) subscribe(f *stomp.Frame) (err error) {
	s, mode := new(subscription), cmp.Or(strings.TrimSpace(f.Get("ack")), "auto")
	if s.destination, err = destinationOf(f); err == nil {
		s.id, s.named, err = idOf(f)
	}
	switch s.acks, s.cumulative = mode != "auto", mode == "client"; {
	case err != nil:
		return err
	case s.acks && !s.cumulative && mode != "client-individual":
		return mistakef("Invalid header", "'ack' is %.40q, expected auto, client or client-individual", mode)
	case c.subscriptions.byID[s.id] != nil:
		return fatalf("Duplicated subscription identifier", "A subscription identified by 'T_%s' already exists.", s.id)
	}
	options, err := consumerOptions(f, s)
	if err != nil {
		return err
	}
	d, name := s.destination, s.destination.key
	switch d.form {
	case formQueue:
		err = c.ensureQueue(f, d)
	case formTopic, formExchange:
		name, err = c.prepareBinding(f, d)
	}
	if err == nil {
		err = c.Wait(func(ctx context.Context) (err error) {
			if s.core, err = c.channel.Subscribe(ctx, name, options); err == nil && d.exchange != "" {
				err = c.Core.Bind(ctx, topology.Binding{Source: d.exchange, Key: d.key, Destination: name})
			}
			return err
		})
	}
	if err == nil {
		c.start(s)
	}
	return err
}

// prepareBinding declares the queue of a topic or an exchange, unless it could not be bound.
func (c *connection) prepareBinding(f *stomp.Frame, d destination) (queue string, _ error) {
	wanted, err := declaration(f, d)
	if err != nil {
		return "", err
	}
	err = c.Wait(func(ctx context.Context) error {
		if err := cmp.Or(c.Core.CheckBinding(ctx, topology.Binding{Source: d.exchange, Key: d.key, Destination: wanted.Name}), c.Core.InspectExchange(ctx, d.exchange)); err != nil {
			return err
		}
		made, err := c.Core.DeclareQueue(ctx, wanted)
		queue = made.Name
		return err
	})
	return queue, err
}

func consumerOptions(f *stomp.Frame, s *subscription) (o broker.SubscribeOptions, err error) {
	o = broker.SubscribeOptions{Tag: "T_" + s.id, NoAck: !s.acks, AsStored: true, Arguments: amqp.Table{}}
	for _, h := range slices.Backward(f.Headers) {
		var n int64
		switch h.Name {
		case "prefetch-count":
			n, err = number(h, 0, math.MaxUint16)
			o.Prefetch = int(n)
		case "x-priority":
			o.Arguments[h.Name], err = number(h, math.MinInt32, math.MaxInt32)
		case message.StreamOffset:
			o.Arguments[h.Name] = offsetOf(strings.TrimSpace(h.Value))
		case "x-stream-filter":
			var values []any
			for value := range strings.SplitSeq(h.Value, ",") {
				values = append(values, strings.TrimSpace(value))
			}
			o.Arguments[h.Name] = values
		case "x-stream-match-unfiltered":
			o.Arguments[h.Name] = flag(f, h.Name, false)
		}
		if err != nil {
			break
		}
	}
	return o, err
}

// offsetOf leaves first, last, next and mistakes to the core.
func offsetOf(text string) any {
	kind, digits, _ := strings.Cut(text, "=")
	switch n, err := strconv.ParseInt(digits, 10, 64); {
	case err == nil && kind == "offset":
		return n
	case err == nil && kind == "timestamp":
		return amqp.Timestamp(n)
	}
	return text
}

func (c *connection) start(s *subscription) {
	all := &c.subscriptions
	if all.byID == nil {
		all.byID, all.byNumber = map[string]*subscription{}, map[uint64]*subscription{}
	}
	all.last++
	s.number, all.byID[s.id], all.byNumber[all.last] = all.last, s, s
	s.core.Notify(func() { c.deliver(s) })
}

// unsubscribe gives back what the client has not acknowledged.
func (c *connection) unsubscribe(f *stomp.Frame) error {
	id, _, err := idOf(f)
	s := c.subscriptions.byID[id]
	if err != nil || s == nil {
		return cmp.Or(err, error(mistakef("No subscription found", "UNSUBSCRIBE must refer to an existing subscription.\nSubscription to %.300q not found.", id)))
	}
	delete(c.subscriptions.byID, id)
	delete(c.subscriptions.byNumber, s.number)
	c.settlements.Flush()
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	if s.core.Cancel(); s.acks {
		s.core.SettleAll(queue.Requeue)
	}
	return c.Wait(func(ctx context.Context) (err error) {
		if broker.Flush(ctx, s.core); s.destination.form == formTopic && isDurable(f) {
			_, err = c.Core.DeleteQueue(ctx, s.core.Queue(), false, false)
		}
		return err
	})
}

// deliver is a subscription's wake function.
func (c *connection) deliver(s *subscription) {
	ctx := c.Context()
	if !c.Out.AwaitRoom(ctx) || c.Leaving.Load() {
		return
	}
	loaded, err := s.core.Next(ctx, nil, maxRound, front.FullBuffer)
	if len(loaded) > 0 && !c.write(s, loaded) {
		s.core.Settle(queue.Release, broker.IDsOf(loaded)...)
	}
	if err != nil && !errors.Is(err, broker.ErrClosed) && ctx.Err() == nil {
		c.Abort(fatalf("Server cancelled subscription", "The server has cancelled the subscription %q: %v", s.id, err))
	}
}

func (c *connection) write(s *subscription, loaded []broker.Delivery) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = loaded[len(loaded)-1].ID
	return !s.ended && c.Out.Encode(func(b *front.Buffer) {
		start, f := len(b.Bytes), stomp.Frame{Command: "MESSAGE"}
		for i := range loaded {
			c.describe(&f, s, &loaded[i])
			b.Bytes = f.Append(b.Bytes, c.version)
		}
		if b.Delivered += len(b.Bytes) - start; !s.acks {
			b.AckOnceWritten(s.core, loaded)
		}
	})
}

const idSeparator = "@@"

func (c *connection) describe(f *stomp.Frame, s *subscription, d *broker.Delivery) {
	id := c.session + idSeparator + strconv.FormatUint(s.number, 10) + idSeparator + strconv.FormatUint(uint64(d.ID), 10)
	f.Body, _ = d.Payload()
	if f.Headers = f.Headers[:0]; s.named {
		f.Add("subscription", s.id)
	}
	f.Add("destination", describeDestination(string(d.Exchange), string(d.Key)))
	f.Add("message-id", id)
	if f.Add("redelivered", strconv.FormatBool(d.Redelivered)); s.acks && c.version == stomp.V12 {
		f.Add("ack", id)
	}
	if d.InStream {
		d.Message = d.RecordAs091(d.Offset)
	}
	view, _ := d.View()
	addHeaders(f, &view)
}

// settlement is an ACK or a NACK.
type settlement struct {
	of       *subscription
	delivery broker.DeliveryID
	how      queue.Settlement
}

// settle ignores a message of a subscription that has ended, which has gone back to its queue.
func (c *connection) settle(f *stomp.Frame) error {
	header := "message-id"
	if c.version == stomp.V12 {
		header = "id"
	}
	id, present := f.Lookup(header)
	if !present {
		return mistakef("Missing header", "%q must include the %q header", f.Command, header)
	}
	numbers, ours := strings.CutPrefix(id, c.session+idSeparator)
	first, second, _ := strings.Cut(numbers, idSeparator)
	number, _ := strconv.ParseUint(first, 10, 64)
	delivery, _ := strconv.ParseUint(second, 10, 64)
	s := settlement{of: c.subscriptions.byNumber[number], delivery: broker.DeliveryID(delivery)}
	if !ours || number == 0 || number > c.subscriptions.last || s.of != nil && !s.of.hasSent(s.delivery) {
		return mistakef("Invalid header", "%q must include a valid %q header: %.300q names no message of this connection", f.Command, header, id)
	}
	if f.Command == "NACK" {
		if s.how = queue.Reject; flag(f, "requeue", true) {
			s.how = queue.Requeue
		}
	}
	switch tx, err := c.transactionOf(f); {
	case err != nil || s.of == nil || !s.of.acks:
		return err
	case tx != nil:
		tx.settlements = append(tx.settlements, s)
		return c.charge(tx, 0)
	}
	s.apply(&c.settlements)
	return nil
}

func (s *subscription) hasSent(id broker.DeliveryID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 0 < id && id <= s.sent
}

func (s settlement) apply(to *front.Settlements) {
	if !s.of.cumulative {
		to.Add(s.of.core, s.how, s.delivery)
		return
	}
	for s.of.settledUpTo < s.delivery {
		s.of.settledUpTo++
		to.Add(s.of.core, s.how, s.of.settledUpTo)
	}
}
