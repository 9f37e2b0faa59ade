package httpfront

import (
	"encoding/hex"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/text"
)

const (
	defaultBrowsed, maxBrowsed = 50, 1000 // messages on a page
	defaultTruncation          = 64 << 10 // bytes of each body
)

var (
	stateNames = map[queue.State]string{
		queue.Ready: "ready", queue.Waiting: "waiting", queue.Delayed: "delayed", queue.Unacknowledged: "unacknowledged", queue.Parked: "parked",
	}
	browseParameters = []string{
		"after", "contains", "correlation_id", "from", "header", "id", "limit", "message_id", "order_key", "routing_key", "state", "tenant", "truncate",
	}
)

type messagePage struct {
	Items   []browsedMessage `json:"items"`
	Scanned int              `json:"scanned"`
	Next    *string          `json:"next"`
}

type browsedMessage struct {
	ID           broker.MessageID `json:"id,string"`
	Offset       *uint64          `json:"offset,omitempty"`
	State        string           `json:"state"`
	ParkedFor    string           `json:"parked_reason,omitempty"`
	Holder       *messageHolder   `json:"holder,omitempty"`
	Age          uint64           `json:"age"`
	DueIn        uint64           `json:"due_in"`
	Returns      uint32           `json:"returns"`
	Redelivered  bool             `json:"redelivered"`
	Exchange     text.Name        `json:"exchange"`
	Key          text.Name        `json:"routing_key"`
	OrderKey     text.Name        `json:"order_key,omitempty"`
	Tenant       text.Name        `json:"tenant,omitempty"`
	Properties   table            `json:"properties"`
	Payload      string           `json:"payload"`
	Encoding     string           `json:"payload_encoding"`
	PayloadBytes int              `json:"payload_bytes"`
	Truncated    bool             `json:"truncated"`
}

type browseQuery struct {
	filter                     broker.Filter
	after, id, limit, truncate uint64
}

func (h messageHandlers) browseMessages(r *request) (answer, error) {
	q, err := parseBrowseQuery(r.URL.RawQuery)
	if err != nil {
		return answer{}, err
	}
	var found broker.Browsing
	err = r.asClient(func(client *broker.Conn) (err error) {
		from := broker.Cursor{After: broker.MessageID(q.after)}
		if q.id != 0 {
			from = broker.Cursor{After: broker.MessageID(q.id - 1), Before: broker.MessageID(q.id + 1)}
		}
		found, err = client.Browse(r.ctx, r.name("queue"), q.filter, from, int(q.limit), int(q.truncate))
		return err
	})
	if err != nil {
		return answer{}, err
	}
	// A reader goes on to the messages that arrive meanwhile, so its cursor is just an id.
	page := messagePage{Items: []browsedMessage{}, Scanned: found.Scanned, Next: formatCursor(broker.Cursor{After: found.Next.After})}
	holders, nodes := h.holdersOf(&found), namesOf(r.table)
	for i := range found.Messages {
		described := describeBrowsed(&found.Messages[i])
		if holder, held := holders[found.Messages[i].Listing.ID]; held {
			described.Holder = &messageHolder{nodes.describeClient(holder.Client), holder.Channel, text.Name(holder.Tag), holder.For.Milliseconds()}
		}
		page.Items = append(page.Items, described)
	}
	return one(r, page)
}

func (h messageHandlers) holdersOf(found *broker.Browsing) map[queue.MessageID]activity.Holder {
	var held []queue.MessageID
	for i := range found.Messages {
		if m := &found.Messages[i].Listing; m.State == queue.Unacknowledged {
			held = append(held, m.ID)
		}
	}
	if held == nil {
		return nil
	}
	return h.stats.Holders(found.Queue, held)
}

// parseBrowseQuery refuses what it does not know, because a misspelt filter would pass every message.
func parseBrowseQuery(raw string) (q browseQuery, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, badRequest("the query is malformed: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(browseParameters, name) {
			return q, badRequest("unknown parameter %q, expected %s", name, strings.Join(browseParameters, ", "))
		}
		if len(values[name]) > 1 && name != "header" && name != "state" {
			return q, badRequest("%s is given more than once", name)
		}
	}
	q.limit, q.truncate = defaultBrowsed, defaultTruncation
	for _, n := range []struct {
		name        string
		into        *uint64
		least, most uint64
	}{
		{"after", &q.after, 0, math.MaxInt64}, {"id", &q.id, 1, math.MaxInt64},
		{"limit", &q.limit, 1, maxBrowsed}, {"truncate", &q.truncate, 0, math.MaxInt32},
	} {
		if given := values.Get(n.name); given != "" {
			if *n.into, err = strconv.ParseUint(strings.TrimSpace(given), 10, 64); err != nil || *n.into < n.least || *n.into > n.most {
				return q, badRequest("%s is %q, expected a number from %d to %d", n.name, given, n.least, n.most)
			}
		}
	}
	if q.filter, err = filterOf(values); err == nil && strings.TrimSpace(values.Get("from")) != "" {
		q.filter.From, err = parsePosition(strings.TrimSpace(values.Get("from")))
	}
	return q, err
}

// parsePosition takes a number for an offset, and a time without a zone for ambiguous.
func parsePosition(given string) (*broker.Position, error) {
	if offset, err := strconv.ParseUint(given, 10, 63); err == nil {
		return &broker.Position{Kind: broker.FromOffset, Offset: offset}, nil
	}
	if at, err := time.Parse(time.RFC3339, strings.Replace(given, " ", "T", 1)); err == nil {
		return &broker.Position{Kind: broker.FromTime, Time: at.UnixMilli()}, nil
	}
	if position, ok := broker.ParsePosition(given, time.Now()); ok {
		return &position, nil
	}
	return nil, badRequest("from is %.40q, expected an offset, first, last, an age such as 15m or 2D, or a time with its zone such as 2027-01-31T14:00:00Z", given)
}

func filterOf(values url.Values) (f broker.Filter, err error) {
	f.Contains, f.Headers = []byte(values.Get("contains")), map[string]*string{}
	for name, into := range exactConditions(&f) {
		if values.Has(name) {
			*into = new(text.Unescape(values.Get(name)))
		}
	}
	for _, header := range values["header"] {
		name, value, hasValue := strings.Cut(header, ":")
		if _, repeated := f.Headers[name]; repeated || name == "" || !hasValue && strings.Contains(name, "=") {
			return f, badRequest("header is %q, expected name:value or a name alone, and each name once", header)
		}
		if f.Headers[name] = nil; hasValue {
			f.Headers[name] = &value
		}
	}
	if f.States, err = parseStates(strings.Join(values["state"], ",")); err != nil {
		return f, err
	}
	return f, checkFilter(&f)
}

func exactConditions(f *broker.Filter) map[string]**string {
	return map[string]**string{
		"routing_key": &f.RoutingKey, "message_id": &f.MessageID, "correlation_id": &f.CorrelationID, "order_key": &f.OrderKey, "tenant": &f.Tenant,
	}
}

// A filter beyond these bounds is refused, since it is tried on thousands of messages.
const (
	maxFilterHeaders = 16
	maxContainsBytes = 4 << 10
)

func checkFilter(f *broker.Filter) error {
	switch {
	case f == nil:
	case len(f.Headers) > maxFilterHeaders:
		return badRequest("the filter names %d headers, expected at most %d", len(f.Headers), maxFilterHeaders)
	case len(f.Contains) > maxContainsBytes:
		return badRequest("contains has %d bytes, expected at most %d", len(f.Contains), maxContainsBytes)
	case f.RoutingKey != nil:
		return checkShort("routing_key", *f.RoutingKey)
	}
	return nil
}

// parseStates takes an empty list for all states.
func parseStates(list string) (states queue.State, err error) {
	if list == "" {
		return queue.AnyState, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		var named queue.State
		for state, known := range stateNames {
			if strings.EqualFold(strings.TrimSpace(name), known) {
				named = state
			}
		}
		if states |= named; named == 0 {
			return 0, badRequest("state is %q, expected ready, waiting, delayed, unacknowledged or parked", name)
		}
	}
	return states, nil
}

func describeBrowsed(m *broker.Browsed) browsedMessage {
	described := browsedMessage{
		ID: m.ID, Offset: m.Offset, State: stateNames[m.State], Age: m.Age, DueIn: m.DueIn, Returns: m.Returns, Redelivered: m.Redelivered,
		Exchange: text.Name(m.Exchange), Key: text.Name(m.Key), Properties: describeProperties(m.Properties),
		OrderKey: text.Name(m.OrderKey), Tenant: text.Name(m.Tenant), PayloadBytes: m.BodySize, Truncated: len(m.Body) < m.BodySize,
	}
	if m.State == queue.Parked {
		described.ParkedFor = m.Reason.String()
	}
	described.Payload, described.Encoding = describeBody(m.Body, described.Truncated)
	return described
}

// describeBody gives text as it is, and anything else in hex.
func describeBody(body []byte, truncated bool) (payload, encoding string) {
	whole := body
	for at := len(body) - 1; truncated && at >= max(len(body)-utf8.UTFMax, 0); at-- {
		if utf8.RuneStart(body[at]) && !utf8.FullRune(body[at:]) {
			whole = body[:at] // The cut fell inside a character.
		}
	}
	isBinary := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }
	if payload = string(whole); utf8.ValidString(payload) && !strings.ContainsFunc(payload, isBinary) {
		return payload, "string"
	}
	return hex.EncodeToString(body), "hex"
}
