package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/text"
)

type explainCommand struct {
	Key      string            `arg:"" help:"Routing key."`
	Exchange string            `placeholder:"NAME" help:"Exchange that it would be published to (the default exchange)."`
	Header   map[string]string `xor:"headers" mapsep:"none" placeholder:"KEY=TEXT" help:"A header. Repeat it for more."`
	Headers  jsonObject        `xor:"headers" placeholder:"JSON" help:"All headers, where some are not text."`
	JSON     bool              `help:"Print the API's JSON."`
	inVhost
}

func (explainCommand) Help() string {
	return `Nothing is published. The command fails if the message would reach no queue.

Examples:

	trefoil explain order.paid --exchange events
	trefoil explain '' --exchange reports --headers '{"year": 2026}'`
}

// routeBinding is a binding, or the step to an alternate exchange.
type routeBinding struct {
	Source, Destination string
	Key                 string `json:"binding_key"`
	Arguments           map[string]any
	Alternate           bool
}

type nearMiss struct {
	routeBinding
	Detail string
}

type explanation struct {
	Routed, Truncated bool
	Paths             []struct {
		Queue string
		Steps []routeBinding
	}
	NearMisses []nearMiss `json:"near_misses"`
}

func (c *explainCommand) Run(ctx context.Context) error {
	request := object{"routing_key": text.Name(text.Unescape(c.Key))}
	if c.Headers.fields != nil {
		request["headers"] = c.Headers.fields
	} else if c.Header != nil {
		request["headers"] = c.Header
	}
	exchange := cmp.Or(c.Exchange, "amq.default")
	answer, err := c.callWith(ctx, http.MethodPost, apiPath("exchanges", c.Vhost, exchange, "explain"), request)
	if err != nil {
		return about(c.named("exchange", exchange), err)
	}
	found, err := decode[explanation](answer)
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSON(answer)
	} else {
		err = found.print()
	}
	if err == nil && !found.Routed {
		return errors.New("the message would reach no queue")
	}
	return err
}

func (e *explanation) print() error {
	var rows [][]string
	for _, path := range e.Paths {
		var way strings.Builder
		for _, step := range path.Steps {
			fmt.Fprintf(&way, "%s --%s--> ", cell(step.Source), step.label())
		}
		rows = append(rows, []string{cell(path.Queue), way.String() + cell(path.Queue)})
	}
	if len(rows) > 0 {
		if err := printTable([]string{"QUEUE", "PATH"}, rows); err != nil {
			return err
		}
	}
	for _, miss := range e.NearMisses {
		fmt.Println("Near miss:", miss)
	}
	if e.Truncated {
		fmt.Fprintln(os.Stderr, "The explanation was cut short: there may be more.")
	}
	return nil
}

func (b routeBinding) label() string {
	switch {
	case b.Alternate:
		return "(alternate)"
	case len(b.Arguments) > 0:
		return "[" + cell(b.Key) + " " + cell(b.Arguments) + "]"
	}
	return "[" + cell(b.Key) + "]"
}

func (m nearMiss) String() string {
	return fmt.Sprintf("%s, and so misses %q", printable(m.Detail), m.Destination)
}
