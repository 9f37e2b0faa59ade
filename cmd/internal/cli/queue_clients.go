package cli

import (
	"fmt"
	"slices"
	"strconv"
)

var (
	publisherColumns = []column{{"TOP PUBLISHER", "client_name"}, userColumn, {"IN/S", "rate"}, {"HOST", "peer_host"}, {"CONNECTION", "connection_name"}}
	consumerColumns  = []column{
		{"CONSUMER", "client_name"}, {"USER", "channel_details.user"}, {"TAG", "consumer_tag"}, {"UNACKED", "messages_unacknowledged"},
		{"ACKS/S", "ack_details.rate"}, {"OLDEST (MS)", "oldest_unacknowledged_ms"}, {"CONNECTION", "channel_details.connection_name"},
	}
	readerColumns = []column{
		{"READER", "client_name"}, {"USER", "channel_details.user"}, {"GROUP", "group"}, {"STATE", "activity_status"}, {"OFFSET", "offset"},
		{"LAG", "offset_lag"}, {"CONNECTION", "channel_details.connection_name"},
	}
)

// shownConsumers bounds those of one queue. `trefoil consumers` lists all.
const shownConsumers = 20

// printQueueClients puts the fastest publisher first, and the consumer that has held a delivery for longest, or lags most.
func printQueueClients(queue object) error {
	consumerColumns, order := consumerColumns, "oldest"
	if queue["type"] == "stream" {
		consumerColumns, order = readerColumns, "lag"
	}
	consumers := objectRows(queue["consumer_details"], consumerColumns)
	oldest, _ := findColumn(consumerColumns, order)
	slices.SortStableFunc(consumers, func(a, b row) int { return compareAt(oldest, a, b) })
	for _, list := range []struct {
		columns []column
		rows    []row
	}{{publisherColumns, objectRows(queue["top_publishers"], publisherColumns)}, {consumerColumns, consumers[:min(len(consumers), shownConsumers)]}} {
		if len(list.rows) == 0 {
			continue
		}
		fmt.Println()
		if err := printRows(list.columns, list.rows); err != nil {
			return err
		}
	}
	if more := len(consumers) - shownConsumers; more > 0 {
		fmt.Printf("and %d more: see `trefoil consumers`\n", more)
	}
	return nil
}

func objectRows(list any, columns []column) (rows []row) {
	objects, _ := list.([]any)
	for _, o := range objects {
		fields, _ := o.(map[string]any)
		rows = append(rows, rowOf(fields, columns))
	}
	return rows
}

// dayOfHistory asks for a sample of each minute.
const dayOfHistory = "?lengths_age=86400&lengths_incr=60&msg_rates_age=86400&msg_rates_incr=60"

type sampled struct {
	Samples []struct {
		Sample    uint64
		Timestamp int64
	}
}

// queueHistory has its samples newest first.
type queueHistory struct {
	Depth sampled `json:"messages_details"`
	Stats struct {
		Published sampled `json:"publish_details"`
	} `json:"message_stats"`
}

// peaks returns the rows for the greatest depth and the busiest minute.
func (h *queueHistory) peaks() (rows [][]string) {
	var depth uint64
	var rate float64
	var deepAt, busyAt int64
	for _, s := range h.Depth.Samples {
		if s.Sample > 0 && s.Sample >= depth {
			depth, deepAt = s.Sample, s.Timestamp
		}
	}
	for i, all := 1, h.Stats.Published.Samples; i < len(all); i++ {
		now, before := all[i-1], all[i]
		if r := (float64(now.Sample) - float64(before.Sample)) * 1000 / float64(now.Timestamp-before.Timestamp); r > rate {
			rate, busyAt = r, now.Timestamp
		}
	}
	if depth > 0 {
		rows = append(rows, []string{"Deepest in a day", fmt.Sprintf("%d at %s", depth, timeOf(deepAt))})
	}
	if rate > 0 {
		rows = append(rows, []string{"Busiest in a day", strconv.FormatFloat(rate, 'f', 1, 64) + " in/s at " + timeOf(busyAt)})
	}
	return rows
}
