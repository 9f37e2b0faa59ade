package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/trefoil-mq/trefoil/cmd/internal/bench"
)

var scenarios = map[string]bench.Workload{
	"one-queue":   {Queues: 1, Size: 1024, InFlight: 1000, Prefetch: 1000},
	"small":       {Queues: 1, Size: 16, InFlight: 1000, Prefetch: 1000},
	"large":       {Queues: 1, Size: 64 << 10, InFlight: 50, Prefetch: 50},
	"many-queues": {Queues: 100, Size: 1024, InFlight: 1000, Prefetch: 100},
	"fanout":      {Queues: 10, Size: 1024, InFlight: 200, Prefetch: 1000, Fanout: true},
	"lockstep":    {Queues: 1, Size: 1024, InFlight: 1, Prefetch: 1000},
	"latency":     {Queues: 1, Size: 1024, InFlight: 1000, Prefetch: 1000, Rate: 1500},
	"worker":      {Queues: 1, Size: 1024, InFlight: 1000, Prefetch: 1, Backlog: 3000},
	"trickle":     {Queues: 1000, Size: 1024, InFlight: 1000, Prefetch: 10, Rate: 100, Rest: 10 * time.Second},
	"keyed":       {Queues: 1, Size: 1024, InFlight: 1000, Prefetch: 1000, Keys: 10_000},
	"backlog":     {Queues: 1, Size: 1024, InFlight: 1000, Prefetch: 1000, Backlog: 300_000},
}

type benchCommand struct {
	Scenarios []string `arg:"" name:"scenario" default:"one-queue" help:"What to measure, one after another."`

	URL       []string      `env:"TREFOIL_URL" default:"amqp://127.0.0.1:5672/" placeholder:"URL" help:"AMQP URL of each node (${default}, as guest)."`
	Duration  time.Duration `default:"8s" placeholder:"TIME" help:"How long to measure (${default})."`
	WarmUp    time.Duration `default:"2s" placeholder:"TIME" help:"How long to run before that (${default})."`
	QueueType string        `default:"quorum" enum:"quorum,classic" placeholder:"TYPE" help:"quorum or classic (${default})."`
	JSON      bool          `help:"Print a line of JSON for each scenario, in place of a table."`

	Queues   *int  `group:"Changes to the scenario" placeholder:"N" help:"Number of queues."`
	Size     *size `group:"Changes to the scenario" placeholder:"SIZE" help:"Size of a body."`
	InFlight *int  `group:"Changes to the scenario" placeholder:"N" help:"Unconfirmed publishes of each publisher."`
	Prefetch *int  `group:"Changes to the scenario" placeholder:"N" help:"Prefetch of each consumer."`
	Rate     *int  `group:"Changes to the scenario" placeholder:"N" help:"Publishes a second in all; 0 is flat out."`
	Keys     *int  `group:"Changes to the scenario" placeholder:"N" help:"Order the queues by a header with this many values."`
	Backlog  *int  `group:"Changes to the scenario" placeholder:"N" help:"Publish this many messages first, and then consume them."`
}

func (benchCommand) Help() string {
	return `Each URL gets a publisher, and a consumer of every queue. Messages are persistent, confirmed, checked on arrival and acknowledged one by one. The run makes its own exchange and queues, named bench-*, and deletes them.

	one-queue    1 KiB bodies, 1,000 in flight for each publisher
	small        16-byte bodies
	large        64 KiB bodies, 50 in flight
	many-queues  100 queues
	fanout       each message to 10 queues
	lockstep     one message in flight
	latency      1,500 messages a second
	worker       drain 3,000 messages with a prefetch of 1
	trickle      100 messages a second over 1,000 queues that have rested
	keyed        one-queue, ordered by 10,000 keys (Trefoil only)
	backlog      fill a queue with 300,000 messages, then drain it

Examples:

	trefoil bench --url amqp://127.0.0.1:5672,amqp://127.0.0.1:5673,amqp://127.0.0.1:5674
	trefoil bench latency --rate 20000 --size 4KiB --duration 1m --json`
}

func (c *benchCommand) Run(ctx context.Context) error {
	for _, name := range c.Scenarios {
		if _, known := scenarios[name]; !known {
			return fmt.Errorf("no scenario %q: choose from %v", name, slices.Sorted(maps.Keys(scenarios)))
		}
	}
	var rows [][]string
	for _, name := range c.Scenarios {
		result, err := bench.Run(ctx, c.workload(name), func(p bench.Progress) {
			fmt.Fprintf(os.Stderr, "%s %4.0fs  %-10s  %9s confirmed/s  %9s delivered/s\n",
				name, p.Elapsed.Seconds(), p.Phase, grouped(p.ConfirmedPerSecond), grouped(p.DeliveredPerSecond))
		})
		if err == nil && c.JSON {
			err = json.NewEncoder(os.Stdout).Encode(benchLine{name, result})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		rows = append(rows, benchRow(name, result))
	}
	if c.JSON {
		return nil
	}
	return printTable([]string{"SCENARIO", "CONFIRMED/S", "DELIVERED/S", "P50 MS", "P90 MS", "P99 MS", "P99.9 MS", "MAX MS"}, rows)
}

type benchLine struct {
	Scenario string `json:"scenario"`
	bench.Result
}

func (c *benchCommand) workload(scenario string) bench.Workload {
	w := scenarios[scenario]
	w.URLs, w.Duration, w.WarmUp, w.QueueType = c.URL, c.Duration, c.WarmUp, c.QueueType
	for field, flag := range map[*int]*int{
		&w.Queues: c.Queues, &w.InFlight: c.InFlight, &w.Prefetch: c.Prefetch, &w.Rate: c.Rate, &w.Keys: c.Keys, &w.Backlog: c.Backlog,
	} {
		if flag != nil {
			*field = *flag
		}
	}
	if c.Size != nil {
		w.Size = int(*c.Size)
	}
	return w
}

func benchRow(scenario string, result bench.Result) []string {
	row := []string{scenario, grouped(result.ConfirmedPerSecond), grouped(result.DeliveredPerSecond)}
	l := result.Latency
	if l == nil {
		return append(row, "-", "-", "-", "-", "-")
	}
	for _, milliseconds := range []float64{l.P50, l.P90, l.P99, l.P999, l.Max} {
		row = append(row, fmt.Sprintf("%.2f", milliseconds))
	}
	return row
}

func grouped(rate float64) string { return humanize.Comma(int64(rate)) }
