package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// maxBrowsedPage is the most that the API returns at once.
const maxBrowsedPage = 1000

// messageFilter is the flags that pick messages of a queue. A message must pass all that are given.
type messageFilter struct {
	Contains      string   `group:"Filter" placeholder:"TEXT" help:"Only messages whose body has this text."`
	Key           *string  `group:"Filter" placeholder:"KEY" help:"Only those with this routing key, now or when they died."`
	MessageID     *string  `group:"Filter" placeholder:"TEXT" help:"Only those with this message_id property."`
	CorrelationID *string  `group:"Filter" placeholder:"TEXT" help:"Only those with this correlation_id property."`
	OrderKey      *string  `group:"Filter" placeholder:"KEY" help:"Only those with this key, in a queue with x-order-by."`
	Tenant        *string  `group:"Filter" placeholder:"NAME" help:"Only those of this tenant, in a queue with x-share-by."`
	Header        []string `group:"Filter" sep:"none" placeholder:"NAME[=TEXT]" help:"Only those with this header. Repeat it for more."`
	State         []string `group:"Filter" enum:"ready,waiting,delayed,unacknowledged,parked" placeholder:"STATE" help:"Only those in these states: ${enum}."`
}

// check refuses a header written in the API's way, which would mean one thing to browse and another to replay.
func (f *messageFilter) check() error {
	for _, header := range f.Header {
		if name, _, _ := strings.Cut(header, "="); name == "" || strings.Contains(name, ":") {
			return fmt.Errorf("--header is %q: write NAME=TEXT or a name alone, with no colon in the name", header)
		}
	}
	return nil
}

func (f *messageFilter) given() bool {
	return f.Contains != "" || len(f.exact()) > 0 || len(f.Header) > 0 || len(f.State) > 0
}

// exact returns the conditions on whole values, by the API's names.
func (f *messageFilter) exact() map[string]string {
	given := map[string]string{}
	for name, value := range map[string]*string{
		"routing_key": f.Key, "message_id": f.MessageID, "correlation_id": f.CorrelationID, "order_key": f.OrderKey, "tenant": f.Tenant,
	} {
		if value != nil {
			given[name] = text.Escape(text.Unescape(*value))
		}
	}
	return given
}

// query is the filter as browsing takes it.
func (f *messageFilter) query() url.Values {
	query := url.Values{"contains": {f.Contains}, "state": f.State}
	for name, value := range f.exact() {
		query.Set(name, value)
	}
	for _, header := range f.Header {
		query.Add("header", strings.Replace(header, "=", ":", 1))
	}
	return query
}

type browseCommand struct {
	Queue string `arg:"" help:"Name of the queue."`
	Count int    `default:"50" placeholder:"N" help:"How many messages at most (${default})."`
	After string `placeholder:"ID" help:"Begin after this message."`
	From  string `placeholder:"PLACE" help:"In a stream, begin at an offset, an age such as 15m, a time such as 2027-01-31T14:00:00Z, or last."`
	JSON  bool   `help:"Print JSON, with whole bodies and all properties."`
	messageFilter
	inVhost
}

func (browseCommand) Help() string {
	return `Looking changes nothing: no order, no delivery count. A binary body is shown in hex.

Examples:

	trefoil browse orders.dead
	trefoil browse orders --contains 4711 --header region=eu --json
	trefoil browse reminders --state delayed
	trefoil browse payments --order-key account-7
	trefoil browse audit --from 2h`
}

type browsedMessage struct {
	ID, State, Payload string
	ParkedFor          string `json:"parked_reason"`
	Offset             *uint64
	Age                int64
	DueIn              int64  `json:"due_in"`
	Key                string `json:"routing_key"`
	Encoding           string `json:"payload_encoding"`
	Bytes              int    `json:"payload_bytes"`
	Truncated          bool
	Properties         struct{ Headers object }
	Holder             *struct {
		Client string `json:"client_name"`
		User   string
		Host   string `json:"peer_host"`
	}
}

func (c *browseCommand) Run(ctx context.Context) error {
	if c.Count < 1 {
		return fmt.Errorf("--count is %d: ask for at least one message", c.Count)
	}
	if err := c.check(); err != nil {
		return err
	}
	items, next, err := c.search(ctx)
	if err != nil {
		return about(c.named("queue", c.Queue), err)
	}
	if err := c.print(items); err != nil {
		return err
	}
	if next != "" {
		fmt.Fprintf(os.Stderr, "There may be more: add --after %s.\n", printable(next))
	}
	return nil
}

// search goes through the API's bounded steps until it has enough messages, or the queue ends.
func (c *browseCommand) search(ctx context.Context) (items []json.RawMessage, next string, err error) {
	query := c.query()
	if c.From != "" {
		query.Set("from", c.From)
	}
	query.Set("truncate", strconv.Itoa(shownBytes))
	if c.JSON {
		query.Set("truncate", strconv.Itoa(broker.HighestMaxMessageSize))
	}
	items, next = []json.RawMessage{}, c.After
	for {
		query.Set("after", next)
		query.Set("limit", strconv.Itoa(min(c.Count-len(items), maxBrowsedPage)))
		answer, err := c.call(ctx, http.MethodGet, apiPath("queues", c.Vhost, c.Queue, "messages")+"?"+query.Encode(), nil)
		if err != nil {
			return nil, "", err
		}
		page, err := decode[struct {
			Items []json.RawMessage
			Next  string
		}](answer)
		if items, next = append(items, page.Items...), page.Next; err != nil || next == "" || len(items) >= c.Count {
			return items, next, err
		}
	}
}

func (c *browseCommand) print(items []json.RawMessage) error {
	if c.JSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(items)
	}
	var rows [][]string
	for _, item := range items {
		m, err := decode[browsedMessage](item)
		if err != nil {
			return err
		}
		rows = append(rows, []string{cell(m.ID), m.state(), seconds(m.Age), cell(m.Key), m.death(), strconv.Itoa(m.Bytes), m.body()})
	}
	return printTable([]string{"ID", "STATE", "AGE", "KEY", "DIED", "BYTES", "BODY"}, rows)
}

func seconds(milliseconds int64) string {
	return (time.Duration(milliseconds) * time.Millisecond).Round(time.Second).String()
}

func (m *browsedMessage) state() string {
	if m.Offset != nil {
		return fmt.Sprint("offset ", *m.Offset)
	}
	if m.State == "delayed" {
		return "due in " + seconds(m.DueIn)
	}
	if m.ParkedFor != "" {
		return "parked: " + cell(m.ParkedFor)
	}
	if h := m.Holder; h != nil {
		return fmt.Sprintf("%s by %s at %s", cell(m.State), cell(cmp.Or(h.Client, h.User)), cell(h.Host))
	}
	return cell(m.State)
}

// death is the latest entry of x-death. A publisher can put anything there.
func (m *browsedMessage) death() string {
	deaths, _ := m.Properties.Headers["x-death"].([]any)
	if len(deaths) == 0 {
		return cell(nil)
	}
	latest, _ := deaths[0].(map[string]any)
	return cell(latest["reason"]) + " in " + cell(latest["queue"])
}

func (m *browsedMessage) body() string {
	shown := cell(m.Payload)
	if m.Encoding == "hex" {
		shown = "hex " + shown
	}
	if m.Truncated {
		shown += "..."
	}
	return shown
}
