package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// QueueName names a queue on either side.
type QueueName struct{ VHost, Name text.Name }

// Backlog is what a queue holds.
type Backlog struct {
	QueueName
	Type           string
	Exclusive      bool
	Paused         bool
	AutoDelete     bool   `json:"auto_delete"`
	Ready          uint64 `json:"messages_ready"`
	Unacknowledged uint64 `json:"messages_unacknowledged"`
	Delayed        uint64 `json:"messages_delayed"`
	Parked         uint64 `json:"messages_parked"`
	Bytes          uint64 `json:"message_bytes"`
	Consumers      uint64

	streamObstacle string
}

const backlogColumns = "columns=vhost,name,type,exclusive,paused,auto_delete,messages_ready,messages_unacknowledged,messages_delayed,messages_parked,message_bytes,consumers"

// RabbitMQ's statistics are up to 5 s old. A count waits statisticsLag for them, asking after each statisticsPause.
const (
	statisticsLag   = 8 * time.Second
	statisticsPause = 500 * time.Millisecond
)

// Messages is all that it holds.
func (b *Backlog) Messages() uint64 { return b.Ready + b.Unacknowledged + b.Delayed + b.Parked }

// Obstacle says why nothing can be taken from the queue, or is "".
func (b *Backlog) Obstacle() string {
	switch {
	case b.Type == topology.StreamType && b.streamObstacle != "":
		return b.streamObstacle
	case b.Type == topology.StoreType:
		return "it holds retained messages, which their publishers must send again"
	case b.Exclusive:
		return "it is exclusive to its client"
	case b.Paused:
		return "it is paused"
	case b.AutoDelete:
		return "it is auto-delete, so that an interruption would delete it with its messages"
	}
	return ""
}

// Stranded has a sentence for each kind of message in the queue that cannot be carried.
func (b *Backlog) Stranded() (sentences []string) {
	add := func(n uint64, sentence string) {
		if n > 0 {
			sentences = append(sentences, fmt.Sprintf("%d %s", n, sentence))
		}
	}
	if obstacle := b.Obstacle(); obstacle != "" {
		add(b.Messages(), "cannot be moved: "+obstacle)
		return sentences
	}
	add(b.Delayed, "delayed: run again once they are due")
	add(b.Parked, "parked: `trefoil replay --state parked` makes them ready")
	add(b.Unacknowledged, "unacknowledged: they stay with their consumers")
	return sentences
}

// list returns the chosen queues as a broker's API shows them.
func (p *Plan) list(ctx context.Context, b *Broker) ([]Backlog, error) {
	queues, err := get[[]Backlog](ctx, b, backlogColumns, "queues")
	for i := range queues {
		queues[i].streamObstacle = p.streamObstacle()
	}
	slices.SortFunc(queues, func(a, b Backlog) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return slices.DeleteFunc(queues, func(q Backlog) bool {
		return !p.covers(q.VHost) || q.Name == topology.SessionStore || len(p.Queues) > 0 && !slices.Contains(p.Queues, string(q.Name))
	}), err
}

// count is list with the exact number of ready messages, wherever our login may ask for it. With patient it waits
// for the statistics of the queues without consumers to agree, since only those tell of bytes and of unacknowledged messages.
func (p *Plan) count(ctx context.Context, b *Broker, patient bool) ([]Backlog, error) {
	queues, err := p.list(ctx, b)
	if err != nil {
		return nil, err
	}
	exact, closed := map[QueueName]Backlog{}, map[text.Name]bool{}
	for _, q := range queues {
		if q.Exclusive || closed[q.VHost] {
			continue
		}
		switch status, err := b.inspect(ctx, q.QueueName); {
		case err == nil:
			exact[q.QueueName] = Backlog{Ready: status.Ready, Consumers: status.Consumers}
		case temporary(err):
			return nil, err
		default:
			closed[q.VHost] = refusesVHost(err)
		}
	}
	lags := func(q Backlog) bool {
		e, known := exact[q.QueueName]
		return known && q.Type != topology.StreamType && e.Consumers == 0 && (q.Ready != e.Ready || q.Unacknowledged > 0)
	}
	for began := time.Now(); patient && slices.ContainsFunc(queues, lags) && time.Since(began) < statisticsLag && wake.Sleep(ctx, statisticsPause, nil); {
		if queues, err = p.list(ctx, b); err != nil {
			return nil, err
		}
	}
	for i, q := range queues {
		if e, known := exact[q.QueueName]; known {
			queues[i].Ready, queues[i].Consumers = e.Ready, e.Consumers
		}
	}
	return queues, nil
}

// delayedInExchanges finds nothing on Trefoil, where a delayed message waits in its queue.
func (p *Plan) delayedInExchanges(ctx context.Context) ([]Backlog, error) {
	exchanges, err := get[[]Backlog](ctx, p.Source, "columns=vhost,name,messages_delayed", "exchanges")
	return slices.DeleteFunc(exchanges, func(x Backlog) bool { return x.Delayed == 0 || !p.covers(x.VHost) }), err
}

// otherConsumers counts the source's consumers that are not those of a migration.
func (p *Plan) otherConsumers(ctx context.Context) (map[QueueName]uint64, error) {
	consumers, err := optional(get[[]struct {
		Queue QueueName
		Tag   string `json:"consumer_tag"`
	}](ctx, p.Source, "columns=queue,consumer_tag", "consumers"))
	counts := map[QueueName]uint64{}
	for _, c := range consumers {
		if !strings.HasPrefix(c.Tag, name) {
			counts[c.Queue]++
		}
	}
	return counts, err
}
