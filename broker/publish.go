package broker

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Publication is a message on its way from a client to its queues. Reusing one for message after
// message spares every allocation.
type Publication struct {
	Message // as the client sent it

	head []byte // of the stored payload
	treatment
	queues []*topology.Queue

	writable writable

	// Scratch space for Route, which would otherwise escape to the heap.
	properties amqp.Properties
	routable   topology.Routable
}

const (
	persistent = 2 // the delivery mode
	// maxExpiration is RabbitMQ's bound of ten years, in milliseconds.
	maxExpiration = 315_360_000_000
	// maxKeptHead is the largest head buffer that Reset keeps, in bytes.
	maxKeptHead = 4 << 10
)

// Queues is the number of queues that the message was routed to. Each will report one outcome.
func (p *Publication) Queues() int { return len(p.queues) }

// RoutedUnder is the rights by which the message was accepted.
func (p *Publication) RoutedUnder() *topology.Rights { return p.writable.rights }

// Size is the number of bytes that each queue receives.
func (p *Publication) Size() int { return len(p.head) + len(p.Body) }

// Clone returns a routed publication that shares no memory with p or its message.
func (p *Publication) Clone() *Publication {
	return &Publication{
		Message: Message{bytes.Clone(p.Exchange), bytes.Clone(p.Key), bytes.Clone(p.Properties), bytes.Clone(p.Body)},
		head:    bytes.Clone(p.head), treatment: p.treatment, queues: slices.Clone(p.queues),
	}
}

// CopyFor returns a view of p that Send hands to the ith of its queues alone.
func (p *Publication) CopyFor(i int) *Publication {
	one := &Publication{Message: p.Message, head: p.head, treatment: p.treatment, queues: p.queues[i : i+1]}
	if i > 0 {
		one.Key = nil // A direct reply goes with the first.
	}
	return one
}

// Reset lets go of the last message.
func (p *Publication) Reset() {
	if cap(p.head) > maxKeptHead {
		p.head = nil
	}
	*p = Publication{head: p.head, queues: p.queues, writable: p.writable}
}

// Route checks p.Message and finds its queues. It never waits: the caller must have seen
// Broker.Leased after the message arrived. replies is the sender's reply consumer, or nil.
func (c *Client) Route(p *Publication, replies *Mailbox) error {
	standing := c.stand()
	err := c.checkWrite(&p.writable, standing.rights, p.Exchange)
	if err != nil {
		return err
	}
	if p.properties, err = amqp.ParseProperties(p.Properties); err != nil {
		return errs.New(errs.Malformed, "cannot decode the message's properties: %v", err)
	}
	if p.properties.Flags&amqp.FlagUserID != 0 && string(p.properties.UserID) != c.user && !standing.impersonates {
		return errs.New(errs.Invalid,
			"user_id property set to '%s' but authenticated user was '%s'", p.properties.UserID, c.user)
	}
	p.behindDelay = nil
	if p.meta, err = metaOf(&p.properties, p.Body); err != nil {
		return err
	}
	stored := payload{Message: p.Message}
	if err := stored.adapt(&p.properties, replies); err != nil {
		return err
	}
	if len(stored.Properties) > MaxProperties {
		return errs.New(errs.Invalid, "the properties take %d bytes, expected at most %d", len(stored.Properties), MaxProperties)
	}
	p.routable = stored.routable(&p.properties)
	if standing.rights.LimitsTopics() {
		if err := c.broker.checkPath(c.vhost, standing.rights, &p.routable); err != nil {
			return err
		}
		if c.broker.table.Format() >= format.Second {
			stored.author = c.user
		}
	}
	p.head = stored.appendHead(p.head[:0])

	var x *topology.Exchange
	p.routable.Published = true
	p.queues, x = c.broker.table.Route(c.vhost, &p.routable, p.queues[:0])
	switch {
	case x == nil:
		return topology.NoExchange(c.vhost, string(p.Exchange))
	case x.Internal:
		return errs.New(errs.Forbidden, "cannot publish to internal exchange '%s' in vhost '%s'", x.Name, c.vhost)
	}
	p.readKey(&p.properties, p.queues)
	if !mayAskForDelay(p.properties.Headers) {
		return nil
	}
	if err := p.readDeliveryTime(p.properties.Headers, c.broker.clock); err != nil {
		return err
	}
	return c.broker.readExchangeDelay(&p.treatment, c.vhost, &p.routable, p.queues)
}

// Recheck refuses a publication that was routed earlier, if the client has lost the right to it since.
func (c *Client) Recheck(p *Publication) error {
	var stored payload
	if err := cmp.Or(c.check(onExchange(topology.Write, string(p.Exchange))), stored.decode(p.head)); err != nil {
		return err
	}
	properties, _ := amqp.ParseProperties(stored.Properties) // Route has checked them.
	return c.broker.checkPath(c.vhost, c.Rights(), new(stored.routable(&properties)))
}

// Send hands a routed message to its queues, each of which reports to the publisher under the
// token. It returns whether a direct reply-to consumer took the message, which reports nothing.
func (c *Client) Send(p *Publication, to queue.Publisher, token uint64) (replied bool) {
	for _, q := range p.queues {
		c.Sender(q.ID).Publish(p.metaFor(q), p.head, p.Body, to, token)
	}
	return len(p.Exchange) == 0 && bytes.HasPrefix(p.Key, []byte(replyPrefix)) &&
		c.sendReply(string(p.Key), slices.Concat(p.head, p.Body))
}

func (p *payload) routable(properties *amqp.Properties) topology.Routable {
	r := topology.Routable{Exchange: p.Exchange, Key: p.Key, Properties: properties}
	if len(p.cc)+len(p.bcc) > 0 {
		r.ExtraKeys = slices.Concat(p.cc, p.bcc)
	}
	return r
}

// adapt takes the extra routing keys from the headers, hides BCC, and fills in a direct reply-to
// address. Properties that need none of this stay byte for byte as they came.
func (p *payload) adapt(properties *amqp.Properties, replies *Mailbox) (err error) {
	var changed bool
	if len(properties.Headers) > 0 {
		if p.cc, _, err = headerKeys(properties.Headers, "CC"); err != nil {
			return err
		}
		if p.bcc, changed, err = headerKeys(properties.Headers, "BCC"); err != nil {
			return err
		}
		if changed {
			properties.Headers = amqp.SetFields(properties.Headers, nil, "BCC")
		}
	}
	if string(properties.ReplyTo) == ReplyQueue {
		if replies == nil {
			return errs.New(errs.Invalid, "fast reply consumer does not exist")
		}
		properties.ReplyTo, changed = []byte(replies.address), true
	}
	if changed {
		p.Properties = properties.Append(nil)
	}
	return nil
}

// headerKeys returns the strings in an array header. Like RabbitMQ, it skips other elements.
func headerKeys(headers []byte, name string) (keys []string, present bool, err error) {
	value, present := amqp.FindField(headers, name)
	if !present || value == nil {
		return nil, present, nil
	}
	list, ok := value.([]any)
	if !ok {
		return nil, true, errs.New(errs.Invalid,
			`invalid message: {unacceptable_type_in_header,"%s",%s}`, name, amqp.TypeName(value))
	}
	for _, element := range list {
		if key, ok := element.(string); ok {
			keys = append(keys, key)
		}
	}
	return keys, true, nil
}

func metaOf(properties *amqp.Properties, body []byte) (queue.Meta, error) {
	meta := queue.Meta{
		BodySize:    uint32(len(body)),
		Priority:    properties.Priority,
		HasPriority: properties.Flags&amqp.FlagPriority != 0,
		Persistent:  properties.DeliveryMode == persistent,
	}
	if properties.Flags&amqp.FlagExpiration == 0 {
		return meta, nil
	}
	ttl, problem := parseExpiration(properties.Expiration)
	if problem != "" {
		return meta, errs.New(errs.Invalid, "invalid expiration '%s': %s", properties.Expiration, problem)
	}
	meta.TTL = queue.LimitOf(ttl)
	return meta, nil
}

// parseExpiration returns milliseconds, or what is wrong in RabbitMQ's words.
func parseExpiration(text []byte) (ttl uint64, problem string) {
	digits := text
	if len(text) > 0 && (text[0] == '+' || text[0] == '-') {
		digits = text[1:]
	}
	n := 0
	for ; n < len(digits) && '0' <= digits[n] && digits[n] <= '9'; n++ {
		ttl = min(ttl*10+uint64(digits[n]-'0'), maxExpiration+1)
	}
	switch {
	case n == 0:
		return 0, "no_integer"
	case n < len(digits):
		return 0, `{leftover_string,"` + string(digits[n:]) + `"}`
	case text[0] == '-' && ttl > 0:
		return 0, "{value_negative," + string(text) + "}"
	case ttl > maxExpiration:
		return 0, "{value_too_large," + string(digits) + "}"
	}
	return ttl, ""
}
