package broker

import (
	"context"
	"iter"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Cursor is how far a search has come. The zero value is its start.
type Cursor struct {
	After MessageID
	// Before, unless zero, leaves out the messages that arrived after the search began.
	Before MessageID
}

// Browsed is a message as a browse shows it.
type Browsed struct {
	queue.Listing
	ID               MessageID
	message.Message  // as AMQP 0-9-1 has it, with its payload cut short
	BodySize         int
	OrderKey, Tenant string
	Offset           *uint64 // in a stream
}

// Browsing is one step of a search.
type Browsing struct {
	Queue    ids.Queue
	Messages []Browsed
	Scanned  int
	Next     Cursor // zero at the end
}

const (
	// One step of a search ends after this many messages or stored bytes, and returns a cursor.
	maxScanned      = 20_000
	maxScannedBytes = 64 << 20
	// maxBrowsedBytes ends a page early, once its messages are this large together.
	maxBrowsedBytes = 8 << 20
	// maxPortionBytes bounds the payloads that are loaded at once, unless one is larger.
	maxPortionBytes = 4 << 20
)

// Browse returns up to limit messages that pass the filter, by rising id, with at most bodyBytes of
// each body. It changes nothing in the queue.
func (c *Conn) Browse(ctx context.Context, name string, f Filter, from Cursor, limit, bodyBytes int) (Browsing, error) {
	q, err := c.browsable(ctx, name)
	if err != nil {
		return Browsing{}, err
	}
	if q.IsStream() {
		return c.browseStream(ctx, q, f, from, limit, bodyBytes)
	}
	var found []Browsed
	var size int
	s := c.newSearch(q, f, from)
	s.loads = true
	pageSize := limit
	if f.readsPayload() {
		pageSize = queue.MaxListed
	}
	for s.more() && len(found) < limit && size < maxBrowsedBytes {
		err := s.step(ctx, pageSize, func(l queue.Listing, m message.Message) bool {
			shown, bodySize := shownOf(&m, bodyBytes)
			found = append(found, Browsed{
				Listing: l, ID: s.ids.public(l.ID), Message: shown.Clone(), BodySize: bodySize,
				OrderKey: string(q.Behaviour.Settings.OrderBy.Text(&m)), Tenant: string(q.Behaviour.Settings.ShareBy.Text(&m)),
			})
			size += len(shown.Properties) + len(shown.Body)
			return len(found) < limit && size < maxBrowsedBytes
		})
		if err != nil {
			return Browsing{}, err
		}
	}
	return Browsing{Queue: q.ID, Messages: found, Scanned: s.scanned, Next: s.next()}, nil
}

// shownOf also returns the size of the whole body.
func shownOf(m *message.Message, bodyBytes int) (shown message.Message, size int) {
	shown = m.As091()
	payload, _ := m.Payload()
	shown.Body = payload[:min(len(payload), bodyBytes)]
	return shown, len(payload)
}

// search walks a queue by rising id. Messages may come and go meanwhile, and none is seen twice.
type search struct {
	conn   *Conn
	queue  *topology.Queue
	filter Filter
	loads  bool // the caller needs the messages, and not only their ids

	ids                   numbering
	after, before         queue.MessageID // as in a Cursor
	ended                 bool
	scanned, scannedBytes int
}

func (c *Conn) newSearch(q *topology.Queue, f Filter, from Cursor) *search {
	numbers := numberingOf(q)
	return &search{conn: c, queue: q, filter: f, ids: numbers, after: numbers.place(from.After), before: numbers.place(from.Before)}
}

func (s *search) more() bool {
	return !s.ended && s.scanned < maxScanned && s.scannedBytes < maxScannedBytes
}

func (s *search) next() Cursor {
	if s.ended {
		return Cursor{}
	}
	return Cursor{s.ids.public(s.after), s.ids.public(s.before)}
}

// step lists up to n messages, and shows those that pass the filter to visit until it returns false.
func (s *search) step(ctx context.Context, n int, visit func(queue.Listing, message.Message) bool) error {
	if err := s.filter.suits(s.queue); err != nil {
		return err
	}
	page, err := await(ctx, func(done func(queue.Page, error)) {
		s.conn.sender(s.queue.ID).Browse(s.after, s.filter.States, min(n, maxScanned-s.scanned), done)
	}, nil)
	if err != nil {
		return queueError(s.queue, err)
	}
	if err := s.conn.access.checkRead(s.queue.Name); err != nil { // A search can outlast the right.
		return err
	}
	listings, last := page.Listings, page.End == 0
	if s.before == 0 {
		if s.before = page.End; last && len(listings) > 0 {
			s.before = listings[len(listings)-1].ID + 1
		}
	} else if late := slices.IndexFunc(listings, func(l queue.Listing) bool { return l.ID >= s.before }); late >= 0 {
		listings, last = listings[:late], true
	}
	left, wanted := len(listings), true
	for portion := range portions(listings) {
		messages, err := s.open(ctx, portion)
		if err != nil {
			return err
		}
		for i := 0; i < len(portion) && wanted; i++ {
			s.after, s.scanned, left = portion[i].ID, s.scanned+1, left-1
			if m := messages[i]; m != nil && s.filter.passes(&m.Message, &s.queue.Behaviour.Settings) {
				wanted = visit(portion[i], m.Message)
			}
		}
		if !wanted || !s.more() {
			break
		}
	}
	s.ended = last && left == 0
	return nil
}

// open returns nil for a message that has left the queue since it was listed.
func (s *search) open(ctx context.Context, listings []queue.Listing) ([]*message.Stored, error) {
	if !s.loads && !s.filter.readsPayload() {
		return slices.Repeat([]*message.Stored{{}}, len(listings)), nil
	}
	for _, l := range listings {
		s.scannedBytes += int(l.Size)
	}
	messages, err := loadMessages(ctx, s.conn.sender(s.queue.ID).Peek, deliveriesOf(listings))
	return messages, queueError(s.queue, err)
}

func portions(listings []queue.Listing) iter.Seq[[]queue.Listing] {
	return func(yield func([]queue.Listing) bool) {
		for len(listings) > 0 {
			n := 1
			for size := int(listings[0].Size); n < len(listings); n++ {
				if size += int(listings[n].Size); size > maxPortionBytes {
					break
				}
			}
			if !yield(listings[:n]) {
				return
			}
			listings = listings[n:]
		}
	}
}

func deliveriesOf(listings []queue.Listing) []queue.Delivery {
	deliveries := make([]queue.Delivery, len(listings))
	for i, l := range listings {
		deliveries[i] = l.Delivery
	}
	return deliveries
}
