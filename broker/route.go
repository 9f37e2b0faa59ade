package broker

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Publication is a message that has been checked and routed.
type Publication struct {
	message message.Message // as the client sent it
	head    []byte          // of the stored message
	publishOptions
	queues []*topology.Queue
	rights *topology.Rights // by which it was accepted
}

// router makes one publisher's publications, in space that it reuses so that nothing is allocated.
type router struct {
	conn     *Conn
	writable writable
	routed   Publication
	view     message.View
	routable topology.Routable
	checking bool // the message will not be sent, so it is not counted
}

const (
	// maxExpiration is RabbitMQ's bound of ten years, in milliseconds.
	maxExpiration = 315_360_000_000
	// maxKeptHead is the largest head buffer that a router keeps, in bytes.
	maxKeptHead = 4 << 10
	// Besides its bytes, a prepared publication takes this much for itself and for each destination.
	publicationOverhead, destinationOverhead = 640, 8
)

// size is the number of bytes that each queue receives.
func (p *Publication) size() int { return len(p.head) + len(p.message.Body) }

// Memory is about how many bytes a prepared publication takes.
func (p *Publication) Memory() int {
	return p.size() + len(p.message.Properties) + len(p.queues)*destinationOverhead + publicationOverhead
}

func (p *Publication) isReply() bool {
	return len(p.message.Exchange) == 0 && bytes.HasPrefix(p.message.Key, []byte(replyPrefix))
}

func (p *Publication) clone() *Publication {
	return &Publication{p.message.Clone(), bytes.Clone(p.head), p.publishOptions, slices.Clone(p.queues), p.rights}
}

// reset lets go of the last message, which points into the front's buffer.
func (r *router) reset() {
	if cap(r.routed.head) > maxKeptHead {
		r.routed.head = nil
	}
	r.routed.message, r.view, r.routable, r.checking = message.Message{}, message.View{}, topology.Routable{}, false
}

// route checks a message and finds its queues. replies is the channel's reply consumer, or nil.
func (r *router) route(m *message.Message, replies *mailbox) (*Publication, error) {
	c, p, granted := r.conn, &r.routed, r.conn.access.current()
	if err := r.check(m, granted); err != nil {
		return nil, err
	}
	meta, err := metaOf(&r.view, m.Body)
	if err != nil {
		return nil, err
	}
	p.message, p.publishOptions, p.rights = *m, publishOptions{meta: meta}, granted.rights
	stored := message.Stored{Message: *m}
	if err := adapt(&stored, &r.view, replies); err != nil {
		return nil, err
	}
	r.routable = routableOf(&stored, &r.view)
	if granted.rights.LimitsTopics() {
		if err := checkPath(c.broker.table, c.vhost, granted.rights, &r.routable); err != nil {
			return nil, err
		}
		if c.broker.table.Format() >= format.Second {
			stored.Author = granted.rights.Author()
		}
	}
	p.head, r.routable.Published = stored.AppendHead(p.head[:0]), !r.checking
	var x *topology.Exchange
	switch p.queues, x = c.broker.table.Route(c.vhost, &r.routable, p.queues[:0]); {
	case x == nil:
		return nil, topology.NoExchange(c.vhost, string(m.Exchange))
	case x.Internal:
		return nil, errInternal(x)
	}
	if err := checkLabels(&r.view, p.queues); err != nil {
		return nil, err
	}
	if p.readKey(m.Protocol, &r.view, p.queues); !mayAskForDelay(r.view.Headers) {
		return p, nil
	}
	if err := p.readDeliveryTime(r.view.Headers, c.broker.config.Clock); err != nil {
		return nil, err
	}
	return p, c.broker.readExchangeDelay(&p.publishOptions, c.vhost, &r.routable, p.queues)
}

// check also decodes the view.
func (r *router) check(m *message.Message, granted *permissions) (err error) {
	c := r.conn
	if err := cmp.Or(c.broker.CheckSize(uint64(len(m.Body))), checkKey(m.Key), c.access.checkWrite(&r.writable, granted.rights, m.Exchange)); err != nil {
		return err
	}
	if r.view, err = m.View(); err != nil {
		return errs.New(errs.Malformed, "cannot decode the message's properties: %v", err)
	}
	if r.view.Flags&amqp.FlagUserID != 0 && string(r.view.UserID) != c.User() && !granted.impersonates && !c.info.Vouched {
		return FalseUser{errs.New(errs.Invalid, "user_id property set to '%s' but authenticated user was '%s'", r.view.UserID, c.User())}
	}
	return nil
}

func checkKey(key []byte) error {
	if len(key) > message.MaxName {
		return errs.New(errs.Invalid, "routing_key has %d bytes, expected at most %d", len(key), message.MaxName)
	}
	return nil
}

// Recheck refuses a prepared publication if the right to it has been lost since.
func (p *Publisher) Recheck(prepared *Publication) error {
	c, stored := p.conn, new(message.Stored)
	if c.access.rights() == prepared.rights {
		return nil
	}
	if err := cmp.Or(c.access.check(onExchange(topology.Write, string(prepared.message.Exchange))), stored.Decode(prepared.head)); err != nil {
		return err
	}
	view, _ := stored.View()
	return checkPath(c.broker.table, c.vhost, c.access.rights(), new(routableOf(stored, &view)))
}

func routableOf(m *message.Stored, view *message.View) topology.Routable {
	r := topology.Routable{Exchange: m.Exchange, Key: m.Key, Properties: view}
	if len(m.CC)+len(m.BCC) > 0 {
		r.ExtraKeys = slices.Concat(m.CC, m.BCC)
	}
	return r
}

// adapt takes the extra routing keys from the headers, hides BCC, and fills in a direct reply-to
// address. Properties that need none of this stay byte for byte as they came.
func adapt(m *message.Stored, view *message.View, replies *mailbox) (err error) {
	var changed bool
	if m.Protocol != message.AMQP091 { // There, such headers are the application's, unless the view made them.
		m.CC, _, _ = headerKeys(view.Headers, "CC")
	} else if len(view.Headers) > 0 {
		if m.CC, _, err = headerKeys(view.Headers, "CC"); err != nil {
			return err
		}
		if m.BCC, changed, err = headerKeys(view.Headers, "BCC"); err != nil {
			return err
		}
		if changed {
			view.Headers = amqp.SetFields(view.Headers, nil, "BCC")
		}
	}
	if string(view.ReplyTo) == ReplyQueue && m.Protocol == message.AMQP091 {
		if replies == nil {
			return errs.New(errs.Invalid, "fast reply consumer does not exist")
		}
		view.ReplyTo, changed = []byte(replies.address), true
	}
	if changed {
		m.SetView(view)
	}
	if !m.Deliverable() {
		return errs.New(errs.Invalid, "the properties take %d bytes, expected at most %d", max(len(m.Properties), len(view.Headers)), message.MaxProperties)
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

func metaOf(properties *message.View, body []byte) (queue.Meta, error) {
	meta := queue.Meta{
		BodySize:    uint32(len(body)),
		Priority:    properties.Priority,
		HasPriority: properties.Flags&amqp.FlagPriority != 0,
		Persistent:  properties.DeliveryMode == message.Persistent,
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
