package httpfront

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/text"
)

const (
	// maxSelectedIDs bounds the ids of one request. More is refused.
	maxSelectedIDs = 10_000
	// maxSkipsListed bounds the skipped messages that an answer names. It counts them all.
	maxSkipsListed = 100
)

type removeAnswer struct {
	Removed uint64  `json:"removed"`
	Next    *string `json:"next"`
}

type replayAnswer struct {
	Replayed     uint64           `json:"replayed"`
	Skipped      []skippedMessage `json:"skipped"`
	SkippedCount int              `json:"skipped_count"`
	Next         *string          `json:"next"`
}

type skippedMessage struct {
	ID     broker.MessageID `json:"id,string"`
	Reason text.Name        `json:"reason"`
}

type countAnswer struct {
	Count uint64  `json:"count"`
	Next  *string `json:"next"`
	Whole *string `json:"counted"` // an "after" that covers what has been counted, and nothing that came later
}

func (h messageHandlers) countMessages(r *request) (answer, error) {
	selection, err := decode(r, func(o *jsondoc.Object) broker.Selection {
		defer refuseUnread(o, "filter or after")
		o.Require("filter")
		return readSelection(o)
	})
	if err = cmp.Or(err, checkFilter(selection.Filter)); err != nil {
		return answer{}, err
	}
	var reply countAnswer
	err = r.asClient(func(client *broker.Conn) error {
		count, next, whole, err := client.Count(r.ctx, r.name("queue"), selection)
		reply = countAnswer{count, formatCursor(next), formatCursor(whole)}
		return err
	})
	if err != nil {
		return answer{}, err
	}
	return one(r, reply)
}

func (h messageHandlers) removeMessages(r *request) (answer, error) {
	selection, err := decode(r, func(o *jsondoc.Object) broker.Selection {
		defer refuseUnread(o, "ids, filter or after")
		return readSelection(o)
	})
	if err = cmp.Or(err, checkFilter(selection.Filter)); err != nil {
		return answer{}, err
	}
	var removed uint64
	var next broker.Cursor
	err = r.asClient(func(client *broker.Conn) (err error) {
		removed, next, err = client.Remove(r.ctx, r.name("queue"), selection)
		return err
	})
	if err = withProgress("removed", removed, err); err != nil {
		return answer{}, err
	}
	return one(r, removeAnswer{removed, formatCursor(next)})
}

func (h messageHandlers) replayMessages(r *request) (answer, error) {
	var to string
	selection, err := decode(r, func(o *jsondoc.Object) broker.Selection {
		defer refuseUnread(o, "ids, filter, after or queue")
		to = o.Name("queue", "")
		return readSelection(o)
	})
	if err = cmp.Or(err, checkFilter(selection.Filter)); err != nil {
		return answer{}, err
	}
	var done broker.Replaying
	err = r.asClient(func(client *broker.Conn) (err error) {
		done, err = client.Replay(r.ctx, r.name("queue"), selection, to)
		return err
	})
	if err = withProgress("replayed", done.Replayed, err); err != nil {
		return answer{}, err
	}
	reply := replayAnswer{Replayed: done.Replayed, Skipped: []skippedMessage{}, SkippedCount: len(done.Skipped), Next: formatCursor(done.Next)}
	for _, skipped := range done.Skipped[:min(len(done.Skipped), maxSkipsListed)] {
		reply.Skipped = append(reply.Skipped, skippedMessage{skipped.ID, text.Name(skipped.Reason)})
	}
	return one(r, reply)
}

// withProgress adds what was done to the error that stopped the rest.
func withProgress(verb string, count uint64, err error) error {
	if count == 0 || err == nil {
		return err
	}
	partial := *refusalFor(err)
	partial.reason += fmt.Sprintf(" (messages %s before that: %d)", verb, count)
	return &partial
}

// readSelection reads which messages to remove or replay.
func readSelection(o *jsondoc.Object) (s broker.Selection) {
	switch {
	case o.Has("ids") == o.Has("filter"):
		o.Fail("ids", "or filter must be given, and not both; the filter {} picks every message")
	case o.Has("ids"):
		s.IDs = readIDs(o)
	default:
		s.Filter = readFilter(o.Object("filter"))
	}
	s.From = readCursor(o)
	return s
}

// refuseUnread is for a body in which a misspelt field would change the meaning, such as a filter
// that would then pick every message.
func refuseUnread(o *jsondoc.Object, expected string) {
	for _, field := range o.Unread() {
		o.Fail(field, "is not a known field, expected %s", expected)
	}
}

func readIDs(o *jsondoc.Object) (messages []broker.MessageID) {
	var given []json.RawMessage
	if json.Unmarshal([]byte(o.JSON("ids")), &given) != nil || len(given) > maxSelectedIDs {
		o.Fail("ids", "must be a list of at most %d ids", maxSelectedIDs)
	}
	for _, raw := range given {
		id, err := strconv.ParseUint(strings.Trim(string(raw), `" `), 10, 64)
		if err != nil {
			o.Fail("ids", "holds %.40s, expected the id of a message as browsing gives it", raw)
		}
		messages = append(messages, broker.MessageID(id))
	}
	return messages
}

func readFilter(o *jsondoc.Object) *broker.Filter {
	f := &broker.Filter{Contains: []byte(o.Text("contains", "")), Headers: map[string]*string{}}
	for name, into := range exactConditions(f) {
		if o.Has(name) {
			*into = new(o.Name(name, ""))
		}
	}
	for name, value := range o.Table("headers") {
		switch value.(type) {
		case nil:
			f.Headers[name] = nil
		case amqp.Table, []any:
			o.Fail("headers."+name, "must be text, a number, a boolean or null")
		default:
			f.Headers[name] = new(amqp.Describe(value))
		}
	}
	var err error
	state := cmp.Or(strings.Join(o.Tags("state", nil), ","), "ready,waiting,delayed,parked")
	if f.States, err = parseStates(state); err != nil || f.States&queue.Unacknowledged != 0 {
		o.Fail("state", "is %.40q, expected ready, waiting, delayed or parked: unacknowledged messages belong to their consumers", state)
	}
	refuseUnread(o, "contains, routing_key, message_id, correlation_id, order_key, tenant, headers or state")
	return f
}

// formatCursor returns nil at the end of a search.
func formatCursor(c broker.Cursor) *string {
	switch {
	case c == broker.Cursor{}:
		return nil
	case c.Before == 0:
		return new(fmt.Sprint(c.After))
	}
	return new(fmt.Sprintf("%d-%d", c.After, c.Before))
}

func readCursor(o *jsondoc.Object) (c broker.Cursor) {
	cursor := cmp.Or(o.Text("after", ""), "0")
	ends := []*broker.MessageID{&c.After, &c.Before}
	for i, part := range strings.SplitN(cursor, "-", len(ends)) {
		id, err := strconv.ParseUint(part, 10, 64)
		if err != nil {
			o.Fail("after", "is %.50q, expected the next of an earlier answer", cursor)
		}
		*ends[i] = broker.MessageID(id)
	}
	return c
}
