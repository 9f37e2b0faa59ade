package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

type eventsCommand struct {
	Name   string        `arg:"" optional:"" help:"Only those of the queue, exchange, user or node of this name."`
	Kind   []string      `placeholder:"KIND" help:"Only these kinds, such as queue.deleted, or all that begin with a word, such as node."`
	By     string        `placeholder:"USER" help:"Only what this user did."`
	Vhost  string        `placeholder:"NAME" help:"Only this virtual host."`
	Since  time.Duration `placeholder:"TIME" help:"Only those of the last 30m, 2h or so."`
	Limit  uint          `default:"100" placeholder:"N" help:"The latest N at most (${default})."`
	Follow bool          `short:"f" help:"Go on showing new ones, until Ctrl-C."`
	JSON   bool          `help:"Print one JSON object on each line."`
	remote
}

func (eventsCommand) Help() string {
	return "Examples:\n\n\ttrefoil events --follow\n\ttrefoil events orders --kind queue.deleted\n\ttrefoil events --kind node,alarm --since 2h"
}

type listedEvent struct {
	ID, Kind, VHost, Name, User, Address string
	At                                   int64
	Messages                             uint64
	Details                              object
	source                               json.RawMessage
}

const (
	followInterval = time.Second
	// followOverlap is how far each look goes back, for the events of a node that was cut off or slow.
	followOverlap = 10 * time.Minute
)

func (c *eventsCommand) Run(ctx context.Context) error {
	query := url.Values{"kind": c.Kind}
	for parameter, value := range map[string]string{"object": c.Name, "user": c.By, "vhost": c.Vhost} {
		if value != "" {
			query.Set(parameter, text.Escape(value))
		}
	}
	if c.Since != 0 {
		query.Set("since", strconv.FormatInt(max(0, time.Now().Add(-c.Since.Abs()).UnixMilli()), 10))
	}
	if !c.Follow {
		query.Set("limit", fmt.Sprint(c.Limit))
	}
	events, err := c.fetch(ctx, query)
	if err == nil {
		err = c.print(events[len(events)-int(min(c.Limit, uint(len(events)))):], true)
	}
	if err != nil || !c.Follow {
		return err
	}
	return c.follow(ctx, query, events)
}

// fetch puts the oldest first.
func (c *eventsCommand) fetch(ctx context.Context, query url.Values) (events []listedEvent, err error) {
	body, err := c.call(ctx, http.MethodGet, apiPath("events")+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	sources, err := decode[[]json.RawMessage](body)
	for _, source := range slices.Backward(sources) {
		e, err := decode[listedEvent](source)
		if e.source = source; err != nil {
			return nil, err
		}
		events = append(events, e)
	}
	return events, err
}

func (c *eventsCommand) follow(ctx context.Context, query url.Values, events []listedEvent) error {
	seen, failing := map[string]int64{}, false
	since, _ := strconv.ParseInt(query.Get("since"), 10, 64) // Without it, zero is right.
	for {
		for _, e := range events {
			seen[e.ID], since = e.At, max(since, e.At-followOverlap.Milliseconds())
		}
		maps.DeleteFunc(seen, func(_ string, at int64) bool { return at < since })
		if query.Set("since", strconv.FormatInt(since, 10)); !wake.Sleep(ctx, followInterval, nil) {
			return nil
		}
		latest, err := c.fetch(ctx, query)
		if err != nil && !failing && ctx.Err() == nil {
			fmt.Fprintf(os.Stderr, "trefoil: %v; trying again\n", err)
		}
		events, failing = slices.DeleteFunc(latest, func(e listedEvent) bool { _, old := seen[e.ID]; return old }), err != nil
		if err := c.print(events, false); err != nil {
			return err
		}
	}
}

func (c *eventsCommand) print(events []listedEvent, headed bool) error {
	var rows [][]string
	for _, e := range events {
		if !c.JSON {
			rows = append(rows, e.row())
		} else if _, err := fmt.Printf("%s\n", printableJSON(string(e.source))); err != nil {
			return err
		}
	}
	switch {
	case c.JSON:
		return nil
	case headed:
		return printTable([]string{"TIME", "EVENT", "VHOST", "NAME", "USER", "FROM", "DETAILS"}, rows)
	case len(rows) > 0:
		return printTable(rows[0], rows[1:])
	}
	return nil
}

func (e *listedEvent) row() []string {
	orDash := func(text string) string {
		if text == "" {
			return cell(nil)
		}
		return cell(text)
	}
	var details []string
	if e.Messages > 0 {
		details = append(details, fmt.Sprint("messages=", e.Messages))
	}
	for _, name := range slices.Sorted(maps.Keys(e.Details)) {
		if shown := cell(e.Details[name]); shown != cell(nil) && shown != cell(false) {
			details = append(details, printable(name)+"="+shown)
		}
	}
	return []string{timeOf(e.At), cell(e.Kind), orDash(e.VHost), orDash(e.Name), orDash(e.User), orDash(e.Address), strings.Join(details, " ")}
}

func timeOf(unixMs int64) string { return time.UnixMilli(unixMs).Format(time.RFC3339) }
