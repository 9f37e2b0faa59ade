package streamfront

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/stream"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// subscription is under its connection's mutex.
type subscription struct {
	conn   *connection
	id     uint8
	stream string
	from   broker.Position
	core   *broker.Subscription // nil until the client has its answer

	credit  int // in chunks
	pass    *broker.Chunks
	changed wake.Signal

	// A member of a group has been told to become active, or not to be. awaited is the correlation id of that.
	told, active bool
	awaited      uint32
}

const (
	// yieldTimeout is how long a member that does not answer holds up its group.
	yieldTimeout = 30 * time.Second
	// largeChunk is worth a write of its own, in bytes.
	largeChunk = 32 << 10
)

// readPosition gives the next message for a kind that it does not know.
func readPosition(r *wire.Reader) (_ broker.Position, kind uint16) {
	switch kind = r.U16(); kind {
	case wire.FromFirst:
		return broker.Position{Kind: broker.FromOffset}, kind
	case wire.FromLast:
		return broker.Position{Kind: broker.FromLastChunk}, kind
	case wire.FromOffset:
		return broker.Position{Kind: broker.FromOffset, Offset: r.U64()}, kind
	case wire.FromTime:
		return broker.Position{Kind: broker.FromTime, Time: int64(r.U64())}, kind
	}
	return broker.Position{}, kind
}

func (c *connection) subscribe(r *wire.Reader) error {
	correlation, s := r.U32(), &subscription{conn: c, id: r.U8(), stream: r.Text()}
	var kind uint16
	if s.from, kind = readPosition(r); !r.Failed && (kind < wire.FromFirst || kind > wire.FromTime) {
		c.send(answer(wire.Subscribe, correlation, fault{code: wire.PreconditionFailed}))
		return nil
	}
	s.credit = int(r.U16())
	properties := r.Map()
	if r.Failed {
		return nil
	}
	var core *broker.Subscription
	var pass *broker.Chunks
	err := c.wait("subscribe", func(ctx context.Context) (err error) {
		core, pass, err = s.open(ctx, properties)
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.send(answer(wire.Subscribe, correlation, err)); err == nil {
		c.subscriptions[s.id], s.core = s, core
		s.begin(pass)
		s.sendUpdate()
		core.Notify(s.checkEnd)
	}
	return nil
}

// open returns no pass for a member of a group.
func (s *subscription) open(ctx context.Context, properties map[string]string) (_ *broker.Subscription, pass *broker.Chunks, _ error) {
	c := s.conn
	if c.subscription(s.id) != nil {
		return nil, nil, fault{code: wire.SubscriptionExists}
	}
	if _, err := c.Core.Stream(ctx, s.stream); err != nil {
		return nil, nil, err
	}
	reading, err := s.readingOf(ctx, properties)
	if err != nil {
		return nil, nil, err
	}
	core, err := c.channel.Subscribe(ctx, s.stream, broker.SubscribeOptions{
		Tag: "stream.subid-" + strconv.Itoa(int(s.id)), NoAck: true, Arguments: tableOf(properties, ""), Reading: reading,
	})
	if err == nil && reading.Group == "" {
		if pass, err = core.Chunks(ctx, s.from); err != nil {
			core.Cancel()
		}
	}
	return core, pass, err
}

func (s *subscription) readingOf(ctx context.Context, properties map[string]string) (*broker.Reading, error) {
	reading := &broker.Reading{Whole: true, Unfiltered: properties["match-unfiltered"] == "true", OnActive: s.activated}
	for name, value := range properties {
		if strings.HasPrefix(name, "filter.") {
			reading.Values = append(reading.Values, value)
		}
	}
	if properties["single-active-consumer"] != "true" {
		return reading, nil
	}
	if reading.Group = properties["name"]; reading.Group == "" {
		return nil, errs.New(errs.Invalid, "a single active consumer needs a name")
	}
	if super := properties["super-stream"]; super != "" {
		partitions, _ := s.conn.Core.Partitions(ctx, super) // Outside a super stream, the oldest member is active.
		reading.Partition = uint32(max(slices.IndexFunc(partitions, func(p broker.Partition) bool { return p.Stream == s.stream }), 0))
	}
	return reading, checkName(reading.Group)
}

func (c *connection) subscription(id uint8) *subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.subscriptions[id]
}

// begin replaces the pass. Nil is none.
func (s *subscription) begin(pass *broker.Chunks) {
	if s.pass != nil {
		s.pass.Stop()
	}
	if s.pass = pass; pass != nil {
		s.conn.Go(func() { s.deliver(pass) })
	}
	s.changed.Fire()
}

func (s *subscription) deliver(pass *broker.Chunks) {
	c := s.conn
	for s.changed.Await(c.Context(), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return s.credit > 0 || s.pass != pass
	}) && c.Out.AwaitRoom(c.Context()) {
		chunk, err := pass.Next()
		if err != nil || !s.send(pass, &chunk) {
			return
		}
		if pass.Sent(chunk); len(chunk.Data) >= largeChunk {
			c.Out.Write()
		} else {
			c.Out.Flush()
		}
	}
}

func (s *subscription) send(pass *broker.Chunks, chunk *stream.Chunk) bool {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	return s.pass == pass && c.Out.Encode(func(b *front.Buffer) {
		start := len(b.Bytes)
		if c.knowsNewest {
			b.Bytes = wire.BeginVersion(b.Bytes, wire.Deliver, 2).U8(s.id).U64(pass.Newest()).Chunk(chunk).End()
		} else {
			b.Bytes = wire.Begin(b.Bytes, wire.Deliver).U8(s.id).Chunk(chunk).End()
		}
		b.Delivered, s.credit = b.Delivered+len(b.Bytes)-start, s.credit-1
	})
}

func (c *connection) credit(r *wire.Reader) error {
	id, credit := r.U8(), r.U16()
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.subscriptions[id]; s != nil {
		s.credit += int(credit)
		s.changed.Fire()
	} else {
		c.send(wire.Begin(nil, wire.Credit|wire.Response).Code(wire.NoSubscription).U8(id))
	}
	return nil
}

func (c *connection) unsubscribe(r *wire.Reader) error {
	correlation, s := r.U32(), c.subscription(r.U8())
	if r.Failed || s == nil {
		c.send(answer(wire.Unsubscribe, correlation, fault{code: wire.NoSubscription}))
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.end()
	c.send(answer(wire.Unsubscribe, correlation, nil))
	return nil
}

func (s *subscription) end() {
	if s.conn.subscriptions[s.id] == s {
		delete(s.conn.subscriptions, s.id)
	}
	s.begin(nil)
	s.core.Cancel()
}

// checkEnd is the subscription's wake function.
func (s *subscription) checkEnd() {
	c, err := s.conn, s.core.Err()
	if err == nil || errors.Is(err, broker.ErrClosed) {
		return
	}
	if errs.KindOf(err) == errs.Disconnected {
		c.Abort(err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions[s.id] == s {
		c.LogRefusal(errs.KindOf(err), "ending a subscription", "reason", err.Error())
		c.dropStream(s.stream)
	}
}

// activated may come before the client has its answer.
func (s *subscription) activated(active bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.told, s.active = true, active
	s.begin(nil)
	s.sendUpdate()
	s.conn.Out.Flush()
}

func (s *subscription) sendUpdate() {
	c := s.conn
	if !s.told || c.subscriptions[s.id] != s {
		return
	}
	c.updates++
	s.awaited = c.updates
	w := wire.Begin(nil, wire.ConsumerUpdate).U32(s.awaited).U8(s.id)
	if s.active {
		c.send(w.U8(1))
		return
	}
	c.send(w.U8(0))
	correlation := s.awaited
	time.AfterFunc(yieldTimeout, func() { c.answered(correlation) })
}

// answered returns the member that awaited an answer, if it is to begin. One that is to stop has then yielded.
func (c *connection) answered(correlation uint32) *subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.subscriptions {
		if s.awaited == correlation && correlation != 0 {
			if s.awaited = 0; s.active {
				return s
			}
			s.core.Yield()
		}
	}
	return nil
}

func (c *connection) takeUpdate(r *wire.Reader) error {
	correlation, _ := r.U32(), r.U16()
	from, kind := readPosition(r)
	s := c.answered(correlation)
	if s == nil || r.Failed {
		return nil
	}
	if kind == wire.FromNowhere {
		from = s.from
	}
	var pass *broker.Chunks
	err := c.wait("activate a consumer", func(ctx context.Context) (err error) {
		pass, err = s.core.Chunks(ctx, from)
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.subscriptions[s.id] != s:
	case err != nil:
		c.dropStream(s.stream)
	case s.active && s.awaited == 0:
		s.begin(pass)
	}
	return nil
}
