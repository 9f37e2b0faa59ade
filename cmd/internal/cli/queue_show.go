package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

type queuesShow struct {
	Name string `arg:"" help:"Name of the queue."`
	JSON bool   `help:"Print the API's JSON, with every field, in place of tables."`
	watch
	inVhost
}

// ranking is a queue's keys or its tenants.
type ranking struct {
	By      string
	Count   int
	Largest []rankedLine
	Blocked []rankedLine `json:"longest_blocked"`
}

type rankedLine struct {
	Name       *string
	Messages   int
	BlockedFor *int64 `json:"blocked_for"`
	Holders    []lineHolder
}

type lineHolder struct {
	State, ID, Node string
	Messages        int
	Consumer        *struct {
		Tag     string `json:"consumer_tag"`
		Channel struct {
			User       string
			Connection string `json:"connection_name"`
		} `json:"channel_details"`
	}
}

var shownFields = []column{
	{"State", "state"}, {"Type", "type"}, {"Leader", "node"}, {"Replicas", "members"}, {"Arguments", "arguments"},
	{"Policy", "policy"}, {"Set by policy", "effective_policy_definition"}, {"Consumers", "consumers"},
	{"Ready", "messages_ready"}, {"Of those, waiting for their key", "messages_waiting"},
	{"Unacked", "messages_unacknowledged"}, {"Delayed", "messages_delayed"}, {"Parked", "messages_parked"},
	{"In/s", inColumn.field}, {"Out/s", outColumn.field}, {"Acks/s", acksColumn.field}, {"Redelivered/s", "message_stats.redeliver_details.rate"},
}

var streamFields = slices.Concat(shownFields[:8], []column{
	{"Messages", "messages"}, {"Bytes", "message_bytes"}, {"Segments", "segments"}, {"First offset", "first_offset"}, {"Next offset", "next_offset"}, {"In/s", inColumn.field},
})

func (c *queuesShow) Run(ctx context.Context) error {
	return about(c.named("queue", c.Name), c.repeat(ctx, func() (func() error, error) { return c.look(ctx) }))
}

func (c *queuesShow) look(ctx context.Context) (func() error, error) {
	path := apiPath("queues", c.Vhost, c.Name)
	if !c.JSON {
		path += dayOfHistory
	}
	body, err := c.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	queue, err := decode[object](body)
	lines := json.RawMessage(`{"keys": null, "tenants": null}`)
	var linesErr error                                        // The rest is shown all the same.
	if queue["order_by"] != nil || queue["share_by"] != nil { // Only these need the right to read.
		lines, linesErr = c.call(ctx, http.MethodGet, apiPath("queues", c.Vhost, c.Name, "keys"), nil)
	}
	if c.JSON {
		both, _ := json.Marshal(map[string]json.RawMessage{"queue": body, "keys": lines}) // What is not JSON is refused below.
		return func() error { return printJSON(both) }, cmp.Or(err, linesErr)
	}
	return func() error {
		if err := cmp.Or(printQueue(queue, body), printQueueClients(queue), linesErr); err != nil {
			return err
		}
		ranked, err := decode[struct{ Keys, Tenants *ranking }](lines)
		return cmp.Or(err, ranked.Keys.print("key"), ranked.Tenants.print("tenant"))
	}, err
}

func printQueue(queue object, body []byte) error {
	var rows [][]string
	fields := shownFields
	if queue["type"] == "stream" {
		fields = streamFields
	}
	for _, f := range fields {
		if f.field != "messages_waiting" || queue["order_by"] != nil {
			rows = append(rows, []string{f.heading, cell(queue.field(f.field))})
		}
	}
	if queue["paused"] == true {
		rows = append(rows, []string{"Paused", "until `trefoil queues resume`"})
	} else if queue["reading_keys"] == true {
		rows = append(rows, []string{"Paused", "while it reads the keys of its messages"})
	}
	history, err := decode[queueHistory](body)
	return cmp.Or(err, printTable([]string{"Queue", cell(queue["name"])}, append(rows, history.peaks()...)))
}

func (r *ranking) print(noun string) error {
	if r == nil {
		return nil
	}
	fmt.Printf("\nNumber of %ss, by %s: %d\n", noun, cell(r.By), r.Count)
	for _, list := range []struct {
		title string
		lines []rankedLine
	}{{"LARGEST", r.Largest}, {"LONGEST-BLOCKED", r.Blocked}} {
		var rows [][]string
		for _, line := range list.lines {
			rows = append(rows, line.row())
		}
		if len(rows) == 0 {
			continue
		}
		fmt.Println()
		if err := printTable([]string{list.title + " " + strings.ToUpper(noun), "MESSAGES", "BLOCKED", "HELD BY"}, rows); err != nil {
			return err
		}
	}
	return nil
}

func (l *rankedLine) row() []string {
	name, blocked, holders := cell(nil), cell(nil), []string{}
	if l.Name != nil {
		name = cell(*l.Name)
	}
	if l.BlockedFor != nil {
		blocked = seconds(*l.BlockedFor)
	}
	for _, h := range l.Holders {
		holders = append(holders, h.String())
	}
	if len(holders) == 0 {
		holders = append(holders, cell(nil))
	}
	return []string{name, strconv.Itoa(l.Messages), blocked, strings.Join(holders, "; ")}
}

func (h lineHolder) String() (who string) {
	switch c := h.Consumer; {
	case c != nil:
		who = fmt.Sprintf("%s of %s (%s)", cell(c.Tag), cell(c.Channel.User), cell(c.Channel.Connection))
	case h.State == "unacknowledged":
		who = "a client of " + cell(h.Node)
	case h.State == "delayed":
		who = "the retry of message " + cell(h.ID)
	case h.State == "dead_letter":
		who = "a dead letter on its way"
	default:
		who = cell(h.State) + " message " + cell(h.ID)
	}
	if h.Messages > 1 {
		who += fmt.Sprintf(" ×%d", h.Messages)
	}
	return who
}
