package broker

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Reading says what a subscription reads of a stream.
type Reading struct {
	From Position
	// Values, if there are any, picks the messages with these filter values, and Unfiltered also those with none.
	Values     []string
	Unfiltered bool
	// Match, unless nil, picks messages by what they hold.
	Match func(*amqp10.Sections) bool

	// Whole leaves the reading to the front, which calls Chunks in place of Next.
	Whole bool
	// Group makes it one of the readers of that name, of which one is active. OnActive tells it when it is,
	// and when it must Yield. It must not block.
	Group     string
	Partition uint32
	OnActive  func(bool)
}

// Position is where in a stream reading begins. The zero value is the next message to come.
type Position struct {
	Kind   PositionKind
	Offset uint64
	Time   int64 // Unix milliseconds
}

// PositionKind says which field counts.
type PositionKind uint8

// An offset or a time before the stream's start means that start, and one beyond its end means the next message.
const (
	FromNext PositionKind = iota
	FromLastChunk
	FromOffset
	FromTime
)

const (
	// maxReaders bounds a connection's subscriptions to streams, each of which holds a chunk or two.
	maxReaders = 256
	// MaxFilterValues bounds those of one reader.
	MaxFilterValues = 1024
)

// The arguments of a stream's consumer, beside message.StreamOffset.
const (
	filterArgument     = "x-stream-filter"
	unfilteredArgument = "x-stream-match-unfiltered"
)

// ParsePosition reads first, last, next, an age such as 1h, an offset or a timestamp.
func ParsePosition(value any, now time.Time) (_ Position, ok bool) {
	switch v := value.(type) {
	case amqp.Timestamp:
		return Position{Kind: FromTime, Time: int64(min(v, math.MaxInt64/2000)) * 1000}, true
	case string:
		if age := topology.ParseAge(v); age > 0 {
			return Position{Kind: FromTime, Time: now.UnixMilli() - int64(age)}, true
		}
		kind, ok := map[string]PositionKind{"first": FromOffset, "last": FromLastChunk, "next": FromNext}[v]
		return Position{Kind: kind}, ok
	}
	offset, ok := amqp.Integer(value)
	return Position{Kind: FromOffset, Offset: uint64(max(offset, 0))}, ok
}

// readingOf checks what a consumer of a stream asks for.
func (c *Conn) readingOf(q *topology.Queue, o *SubscribeOptions) (*Reading, error) {
	switch {
	case c.readers.Load() >= maxReaders:
		return nil, errs.New(errs.NotAllowed, "reached maximum (%d) of stream consumers per connection", maxReaders)
	case o.Reading != nil && len(o.Reading.Values) > MaxFilterValues:
		return nil, errs.New(errs.Invalid, "a consumer has %d filter values, expected at most %d", len(o.Reading.Values), MaxFilterValues)
	case o.Reading != nil:
		return o.Reading, nil
	case o.NoAck:
		return nil, refuseStream(q, "automatic acknowledgement")
	case o.Limit.Set:
		return nil, refuseStream(q, "global qos")
	case o.Prefetch == 0:
		return nil, errs.New(errs.Invalid, "consumer prefetch count is not set for stream %s", describe(q))
	}
	invalid := func(name, expected string) error {
		return errs.New(errs.Invalid, "invalid arg '%s' for %s: expected %s, got the %s %.40q", name, describe(q), expected, amqp.TypeName(o.Arguments[name]), amqp.Describe(o.Arguments[name]))
	}
	r := new(Reading)
	var ok bool
	if value, present := o.Arguments[message.StreamOffset]; present {
		if r.From, ok = ParsePosition(value, c.broker.Date()); !ok {
			return nil, invalid(message.StreamOffset, "first, last, next, an offset, a timestamp or an age such as 1h")
		}
	}
	if value, present := o.Arguments[unfilteredArgument]; present {
		if r.Unfiltered, ok = value.(bool); !ok {
			return nil, invalid(unfilteredArgument, "a boolean")
		}
	}
	if value, present := o.Arguments[filterArgument]; present {
		if r.Values, ok = ParseFilterValues(value); !ok {
			return nil, invalid(filterArgument, "a string, or an array of them")
		}
	}
	o.Reading = r
	return c.readingOf(q, o)
}

// ParseFilterValues reads a string, or an array of them.
func ParseFilterValues(value any) (values []string, ok bool) {
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	for _, element := range list {
		text, ok := element.(string)
		if !ok {
			return nil, false
		}
		values = append(values, text)
	}
	return values, true
}

// locate returns where a position is, and the offset at which the stream ends now.
func (c *Conn) locate(ctx context.Context, q *topology.Queue, p Position) (_ stream.Start, end uint64, _ error) {
	answers, err := c.Ask(ctx, q, "", stream.LastChunk, stream.NextOffset)
	if err != nil {
		return stream.Start{}, 0, err
	}
	last, end := answers[0].Value, answers[1].Value
	switch p.Kind {
	case FromLastChunk:
		return stream.At(last), end, nil
	case FromOffset:
		return stream.At(min(p.Offset, end)), end, nil
	case FromTime:
		return stream.Start{Offset: end, Time: min(max(p.Time, 0), math.MaxInt64/2)}, end, nil
	}
	return stream.At(end), end, nil
}

// Chunks is one pass of a subscription through its stream. One goroutine at a time may call Next.
type Chunks struct {
	subscription *Subscription
	ctx          context.Context
	// Stop makes Next fail with ErrClosed.
	Stop   context.CancelFunc
	source stream.Reader
	queue  *topology.Queue
	marks  []stream.Mark
	from   uint64 // earlier records of the first chunk are not wanted
	end    uint64 // of the stream when it began, until it has come that far
}

// Chunks begins a pass, and stops any earlier one.
func (s *Subscription) Chunks(ctx context.Context, from Position) (*Chunks, error) {
	s.mu.Lock()
	q := s.queue
	s.mu.Unlock()
	start, end, err := s.conn.locate(ctx, q, from)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.beginPass(start, end), s.err
}

func (s *Subscription) beginPass(start stream.Start, end uint64) *Chunks {
	r, b := s.reader, s.conn.broker
	pass := &Chunks{subscription: s, queue: s.queue, end: end, source: b.config.Queues.ReadStream(s.queue.ID, s.conn.owner.Sender.Incarnation, start)}
	if start == stream.At(start.Offset) {
		pass.from = start.Offset
	}
	for _, value := range r.Values {
		pass.marks = append(pass.marks, stream.MarkOf([]byte(value)))
	}
	if r.Unfiltered && len(r.Values) > 0 {
		pass.marks = append(pass.marks, stream.Mark{})
	}
	r.stop()
	if pass.ctx, pass.Stop = context.WithCancel(b.ctx); s.err != nil {
		pass.Stop()
	}
	r.pass, r.passed = pass, pass.from
	return pass
}

// Next waits for a chunk that may have wanted messages. It stays good until the next call.
func (c *Chunks) Next() (chunk stream.Chunk, err error) {
	for err == nil && chunk.Data == nil {
		if chunk, err = c.next(); chunk.Data == nil {
			c.Sent(stream.Chunk{First: chunk.End()})
		}
	}
	return chunk, err
}

// Newest is the first offset of the stream's newest chunk.
func (c *Chunks) Newest() uint64 { return c.source.Newest() }

// Sent counts a chunk that has gone to the client.
func (c *Chunks) Sent(chunk stream.Chunk) {
	s := c.subscription
	s.channel.meter.Count(activity.DeliveredNoAck, int(chunk.Records))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader.pass == c {
		s.reader.passed = max(s.reader.passed, chunk.End())
	}
}

// next gives a chunk without data for a stretch that it passes over.
func (c *Chunks) next() (chunk stream.Chunk, err error) {
	s, b := c.subscription, c.subscription.conn.broker
	switch chunk, err = c.source.Next(c.ctx, c.end); {
	case errors.Is(err, io.EOF):
		chunk, c.end = stream.Chunk{First: c.end}, stream.Forever
		return chunk, nil
	case err == nil && !chunk.Filter.HasAny(c.marks):
		chunk.Data = nil
		return chunk, nil
	case err == nil:
		b.changed.Await(c.ctx, func() bool {
			q := b.table.QueueByID(c.queue.ID)
			return q == nil || !q.Paused && b.cluster.Leased()
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.enforceRights(); err != nil && c.ctx.Err() == nil {
		s.end(queueError(c.queue, err))
	} else if s.conn.incarnationEnded() {
		s.end(ErrIncarnationEnded)
	}
	if s.err == nil && c.ctx.Err() != nil {
		return stream.Chunk{}, ErrClosed
	}
	return chunk, s.err
}

// Yield answers a false from OnActive, once the client has stopped. The group's next member then begins.
func (s *Subscription) Yield() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader.stop(); s.err == nil {
		s.sender.SetLimit(s.id, 0)
	}
}

// Err says why the subscription has ended, or is nil.
func (s *Subscription) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
