package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/internal/text"
)

// messageSelection is the arguments of a command that acts on some of a queue's messages.
type messageSelection struct {
	Queue string   `arg:"" help:"Name of the queue."`
	IDs   []string `arg:"" optional:"" name:"id" help:"Ids from trefoil browse."`
	All   bool     `group:"Filter" help:"Every message that no consumer holds."`
	messageFilter
	inVhost
}

// request insists on one way to choose, so that an empty shell variable cannot come to mean "all".
func (s *messageSelection) request() (object, error) {
	switch ids, filtered := len(s.IDs) > 0, s.given(); {
	case ids && !filtered && !s.All:
		return object{"ids": s.IDs}, nil
	case ids || filtered == s.All:
		return nil, errors.New("choose the messages in one way: by their ids, by a filter such as --contains, or with --all")
	case !utf8.ValidString(s.Contains):
		return nil, errors.New("--contains is not UTF-8: find the messages with `trefoil browse`, and give their ids")
	}
	headers := map[text.Name]*text.Name{}
	for _, header := range s.Header {
		name, value, hasValue := strings.Cut(header, "=")
		if _, repeated := headers[text.Name(name)]; repeated {
			return nil, fmt.Errorf("--header names %q twice", name)
		}
		if headers[text.Name(name)] = nil; hasValue {
			headers[text.Name(name)] = new(text.Name(value))
		}
	}
	filter := object{"contains": s.Contains, "headers": headers, "state": strings.Join(s.State, ",")}
	for name, value := range s.exact() {
		filter[name] = value
	}
	return object{"filter": filter}, s.check()
}

// selectionStep is the answer to one bounded step of a removal or a replay.
type selectionStep struct {
	Removed, Replayed int
	Skipped           []struct{ ID, Reason string }
	SkippedCount      int `json:"skipped_count"`
	Next              string
	// These two answer a count.
	Count uint64
	Whole string `json:"counted"`
}

// repeat sends the request until the API has been through the whole selection.
func (s *messageSelection) repeat(ctx context.Context, verb string, request object, tally func(selectionStep)) error {
	for {
		answer, err := s.callWith(ctx, http.MethodPost, apiPath("queues", s.Vhost, s.Queue, verb), request)
		if err != nil {
			return about(s.named("queue", s.Queue), err)
		}
		step, err := decode[selectionStep](answer)
		if tally(step); err != nil || step.Next == "" {
			return err
		}
		request["after"] = step.Next
	}
}

// announce says what was done, also before an error that stopped the rest.
func announce(deed string, count int, err error) {
	switch {
	case count == 1:
		fmt.Printf("%s 1 message.\n", deed)
	case count > 0 || err == nil:
		fmt.Printf("%s %d messages.\n", deed, count)
	}
}

type removeMessagesCommand struct {
	messageSelection
	guard
}

func (removeMessagesCommand) Help() string {
	return `Removing a delayed message cancels it. Messages that consumers hold stay.

Examples:

	trefoil remove-messages orders.dead 17 18
	trefoil remove-messages reminders --state delayed --header customer=4711`
}

func (c *removeMessagesCommand) Run(ctx context.Context) error {
	request, err := c.request()
	if err != nil {
		return err
	}
	if err := c.allow(ctx, "Removing them from "+c.named("queue", c.Queue), func() (uint64, bool, error) { return c.count(ctx, request) }); errors.Is(err, errNothingSelected) {
		announce("Removed", 0, nil)
		return nil
	} else if err != nil {
		return err
	}
	var removed int
	err = c.repeat(ctx, "remove", request, func(step selectionStep) { removed += step.Removed })
	announce("Removed", removed, err)
	if err == nil && removed < len(c.IDs) {
		return fmt.Errorf("%d of the ids name no ready, delayed or parked message", len(c.IDs)-removed)
	}
	return err
}

// count also narrows the request to what it has counted, so that nothing which arrives meanwhile is removed.
func (c *removeMessagesCommand) count(ctx context.Context, request object) (messages uint64, known bool, err error) {
	if len(c.IDs) > 0 {
		return uint64(len(c.IDs)), true, nil
	}
	var whole string
	err = c.repeat(ctx, "count", maps.Clone(request), func(step selectionStep) { messages, whole = messages+step.Count, cmp.Or(step.Whole, whole) })
	if err == nil && messages == 0 {
		return 0, true, errNothingSelected
	}
	request["after"] = whole
	return messages, true, err
}

var errNothingSelected = errors.New("no message matches")

type replayCommand struct {
	To string `placeholder:"QUEUE" help:"Queue to move them to (the one in which each died or is parked)."`
	messageSelection
}

func (replayCommand) Help() string {
	return `A message leaves its queue only once the destination has stored it. The command fails if any had to stay.

Examples:

	trefoil replay orders.dead --all
	trefoil replay orders --state parked
	trefoil replay orders.dead 17 --to orders.manual`
}

func (c *replayCommand) Run(ctx context.Context) error {
	request, err := c.request()
	if err != nil {
		return err
	}
	request["queue"] = text.Name(text.Unescape(c.To))
	var replayed, skipped int
	err = c.repeat(ctx, "replay", request, func(step selectionStep) {
		replayed, skipped = replayed+step.Replayed, skipped+step.SkippedCount
		for _, message := range step.Skipped {
			fmt.Fprintln(os.Stderr, printable("message "+message.ID+": "+message.Reason))
		}
	})
	announce("Replayed", replayed, err)
	if skipped = max(skipped, len(c.IDs)-replayed); err == nil && skipped > 0 {
		return fmt.Errorf("messages that were not replayed: %d", skipped)
	}
	return err
}
