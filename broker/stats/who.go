package stats

import (
	"cmp"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// topPublishers is how many are named for each queue.
const topPublishers = 10

// Publishers returns the fastest publishers of each queue, the fastest first.
func (c *Collector) Publishers(queues ...ids.Queue) map[ids.Queue][]activity.Publisher {
	if len(queues) == 0 {
		return nil
	}
	answers := askAll[[]activity.Publisher](c, question{Subject: aboutPublishers, Queues: queues})
	return fastest(slices.Concat(slices.Collect(maps.Values(answers))...))
}

func fastest(publishers []activity.Publisher) map[ids.Queue][]activity.Publisher {
	slices.SortFunc(publishers, func(a, b activity.Publisher) int {
		return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Connection, b.Connection))
	})
	top := map[ids.Queue][]activity.Publisher{}
	for _, p := range publishers {
		if len(top[p.Queue]) < topPublishers {
			top[p.Queue] = append(top[p.Queue], p)
		}
	}
	return top
}

func (c *Collector) localPublishers(queues []ids.Queue) []activity.Publisher {
	return slices.Concat(slices.Collect(maps.Values(fastest(c.config.Registry.Publishers(queues))))...)
}

// gatherStuck puts those first that have been stuck for longest.
func (c *Collector) gatherStuck() []activity.Holder {
	all := slices.Concat(slices.Collect(maps.Values(askAll[[]activity.Holder](c, question{Subject: aboutStuckConsumers})))...)
	slices.SortFunc(all, func(a, b activity.Holder) int { return cmp.Or(cmp.Compare(b.For, a.For), cmp.Compare(a.Tag, b.Tag)) })
	return all
}

// Holders finds who has these messages of a queue.
func (c *Collector) Holders(q ids.Queue, messages []queue.MessageID) map[queue.MessageID]activity.Holder {
	all := map[queue.MessageID]activity.Holder{}
	for _, holders := range askAll[map[queue.MessageID]activity.Holder](c, question{Subject: aboutHolders, Queue: q, Messages: slices.Sorted(slices.Values(messages))}) {
		maps.Copy(all, holders)
	}
	return all
}
