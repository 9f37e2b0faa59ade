package broker

import (
	"bytes"
	"context"
	"iter"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Filter picks messages by all of its conditions. With only States it picks every one in them.
type Filter struct {
	States     queue.State
	Contains   []byte  // in the body
	RoutingKey *string // exactly
	// Headers gives each header's value as text, or nil to ask only that it be present.
	Headers map[string]*string
}

// Cursor is how far a search has come. The zero value is its start.
type Cursor struct {
	After queue.MessageID
	// Before, unless zero, leaves out the messages that arrived after the search began.
	Before queue.MessageID
}

// Browsed is a message as a browse shows it.
type Browsed struct {
	queue.Listing
	Message  // with its body cut short
	BodySize int
}

// Browsing is one step of a search.
type Browsing struct {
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
func (c *Client) Browse(ctx context.Context, name string, f Filter, from Cursor, limit, bodyBytes int) (Browsing, error) {
	q, err := c.Source(ctx, name)
	if err != nil {
		return Browsing{}, err
	}
	var found []Browsed
	var size int
	s := &search{client: c, queue: q, filter: f, at: from, loads: true}
	pageSize := limit
	if f.readsPayload() {
		pageSize = queue.MaxListed
	}
	for s.more() && len(found) < limit && size < maxBrowsedBytes {
		err := s.step(ctx, pageSize, func(l queue.Listing, m Message) bool {
			shown := Message{bytes.Clone(m.Exchange), bytes.Clone(m.Key), bytes.Clone(m.Properties), bytes.Clone(m.Body[:min(len(m.Body), bodyBytes)])}
			found = append(found, Browsed{Listing: l, Message: shown, BodySize: len(m.Body)})
			size += len(shown.Properties) + len(shown.Body)
			return len(found) < limit && size < maxBrowsedBytes
		})
		if err != nil {
			return Browsing{}, err
		}
	}
	return Browsing{Messages: found, Scanned: s.scanned, Next: s.next()}, nil
}

// search walks a queue by rising id. Messages may come and go meanwhile, and none is seen twice.
type search struct {
	client *Client
	queue  *topology.Queue
	filter Filter
	loads  bool // the caller needs the messages, and not only their ids

	at                    Cursor
	ended                 bool
	scanned, scannedBytes int
}

func (s *search) more() bool {
	return !s.ended && s.scanned < maxScanned && s.scannedBytes < maxScannedBytes
}

func (s *search) next() Cursor {
	if s.ended {
		return Cursor{}
	}
	return s.at
}

// step lists up to n messages, and shows those that pass the filter to visit until it returns false.
func (s *search) step(ctx context.Context, n int, visit func(queue.Listing, Message) bool) error {
	page, err := await(ctx, func(done func(queue.Page, error)) {
		s.client.Session(s.queue.ID).Browse(s.at.After, s.filter.States, min(n, maxScanned-s.scanned), done)
	}, nil)
	if err != nil {
		return QueueError(s.queue, err)
	}
	listings, last := page.Listings, page.End == 0
	if s.at.Before == 0 {
		if s.at.Before = page.End; last && len(listings) > 0 {
			s.at.Before = listings[len(listings)-1].ID + 1
		}
	} else if late := slices.IndexFunc(listings, func(l queue.Listing) bool { return l.ID >= s.at.Before }); late >= 0 {
		listings, last = listings[:late], true
	}
	left, wanted := len(listings), true
	for portion := range portions(listings) {
		messages, err := s.open(ctx, portion)
		if err != nil {
			return err
		}
		for i := 0; i < len(portion) && wanted; i++ {
			s.at.After, s.scanned, left = portion[i].ID, s.scanned+1, left-1
			if m := messages[i]; m != nil && s.filter.passes(m) {
				wanted = visit(portion[i], *m)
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
func (s *search) open(ctx context.Context, listings []queue.Listing) ([]*Message, error) {
	if !s.loads && !s.filter.readsPayload() {
		return slices.Repeat([]*Message{{}}, len(listings)), nil
	}
	payloads, err := s.client.Session(s.queue.ID).Peek(ctx, deliveriesOf(listings))
	if err != nil {
		return nil, QueueError(s.queue, err)
	}
	messages := make([]*Message, len(listings))
	for i, stored := range payloads {
		if stored == nil {
			continue
		}
		m, err := Open(stored)
		if err != nil {
			return nil, QueueError(s.queue, err)
		}
		messages[i], s.scannedBytes = &m, s.scannedBytes+len(stored)
	}
	return messages, nil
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

func (f *Filter) readsPayload() bool {
	return len(f.Contains) > 0 || f.RoutingKey != nil || len(f.Headers) > 0
}

func (f *Filter) passes(m *Message) bool {
	if f.RoutingKey != nil && *f.RoutingKey != string(m.Key) || !bytes.Contains(m.Body, f.Contains) {
		return false
	}
	if len(f.Headers) == 0 {
		return true
	}
	properties, _ := amqp.ParseProperties(m.Properties) // They were checked when it was published.
	for name, want := range f.Headers {
		if value, present := amqp.FindField(properties.Headers, name); !present || want != nil && *want != amqp.Describe(value) {
			return false
		}
	}
	return true
}
