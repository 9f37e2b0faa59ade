package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"

	"github.com/trefoil-mq/trefoil/internal/text"
)

const (
	persistentMode = 2
	// shownBytes is how much of each body a table shows.
	shownBytes = 100
)

type publishCommand struct {
	Key        string            `arg:"" help:"Routing key. On the default exchange that is a queue's name."`
	Body       *string           `arg:"" optional:"" help:"The body. Without it, standard input is read."`
	Exchange   string            `placeholder:"NAME" help:"Exchange to publish to (the default exchange)."`
	Header     map[string]string `mapsep:"none" placeholder:"KEY=TEXT" help:"A header. Repeat it for more."`
	Properties jsonObject        `default:"{}" placeholder:"JSON" help:"Other properties, such as content_type or priority."`
	deliveryOptions
	inVhost
}

func (publishCommand) Help() string {
	return `The message is persistent. The command succeeds once it is confirmed, and fails if no queue took it.

Examples:

	trefoil publish orders 'hello'
	trefoil publish order.paid --exchange events --header region=eu < order.json
	trefoil publish reminders 'call back' --delay 2h --dedup-key call-4711`
}

func (c *publishCommand) Run(ctx context.Context) error {
	body, err := c.body(ctx)
	if err != nil {
		return err
	}
	properties := object{"delivery_mode": persistentMode}
	maps.Copy(properties, c.Properties.fields)
	if len(c.Header) > 0 {
		if properties["headers"] != nil {
			return errors.New("both --header and --properties give headers: use one")
		}
		properties["headers"] = c.Header
	}
	if err := c.addTo(properties); err != nil {
		return err
	}
	exchange := cmp.Or(c.Exchange, "amq.default")
	answer, err := c.callWith(ctx, http.MethodPost, apiPath("exchanges", c.Vhost, exchange, "publish"), object{
		"routing_key": text.Name(text.Unescape(c.Key)), "properties": properties, "payload": body, "payload_encoding": "base64",
	})
	if err != nil {
		return about(c.named("exchange", exchange), err)
	}
	outcome, err := decode[struct{ Routed bool }](answer)
	if err != nil {
		return err
	}
	if !outcome.Routed {
		return fmt.Errorf("no queue took the message: %s has no route for key %q; see `trefoil explain`", c.named("exchange", exchange), c.Key)
	}
	_, err = fmt.Printf("Published %d bytes.\n", len(body))
	return err
}

func (c *publishCommand) body(ctx context.Context) ([]byte, error) {
	if c.Body != nil {
		return []byte(*c.Body), nil
	}
	return readInput(ctx, "the body")
}

type getCommand struct {
	Queue string `arg:"" help:"Name of the queue."`
	Count int    `default:"1" placeholder:"N" help:"How many messages at most (${default})."`
	Ack   bool   `help:"Remove the messages from the queue."`
	JSON  bool   `xor:"form" help:"Print JSON, with whole bodies and all properties."`
	Raw   bool   `xor:"form" help:"Print only the bodies, byte for byte. An empty queue is then a failure."`
	inVhost
}

func (getCommand) Help() string {
	return `Without --ack the messages go back to their place, as they were.

Examples:

	trefoil get orders --count 10
	trefoil get orders --ack --raw > order.json`
}

type gotMessage struct {
	Exchange    string
	RoutingKey  string `json:"routing_key"`
	Redelivered bool
	Payload     string
	Encoding    string `json:"payload_encoding"`
}

func (c *getCommand) Run(ctx context.Context) error {
	if c.Count < 1 {
		return fmt.Errorf("--count is %d: ask for at least one message", c.Count)
	}
	mode := "ack_requeue_true"
	if c.Ack {
		mode = "ack_requeue_false"
	}
	answer, err := c.callWith(ctx, http.MethodPost, apiPath("queues", c.Vhost, c.Queue, "get"), object{"count": c.Count, "ackmode": mode, "encoding": "auto"})
	if err != nil {
		return about(c.named("queue", c.Queue), err)
	}
	messages, err := decode[[]gotMessage](answer)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(answer)
	case c.Raw && len(messages) == 0:
		return fmt.Errorf("%s has no ready message", c.named("queue", c.Queue))
	}
	return c.print(messages)
}

func (c *getCommand) print(messages []gotMessage) error {
	var rows [][]string
	for _, m := range messages {
		body, err := m.body()
		if err == nil && c.Raw {
			_, err = io.WriteString(os.Stdout, body)
		}
		if err != nil {
			return err
		}
		shown := cell(body)
		if len(body) > shownBytes && !c.Ack { // After an ack this is the last copy.
			shown = cell(body[:shownBytes]) + "..."
		}
		rows = append(rows, []string{cell(m.Exchange), cell(m.RoutingKey), cell(m.Redelivered), fmt.Sprint(len(body)), shown})
	}
	if c.Raw {
		return nil
	}
	return printTable([]string{"EXCHANGE", "KEY", "REDELIVERED", "BYTES", "BODY"}, rows)
}

func (m gotMessage) body() (string, error) {
	if m.Encoding != "base64" {
		return m.Payload, nil
	}
	body, err := base64.StdEncoding.DecodeString(m.Payload)
	return string(body), err
}
