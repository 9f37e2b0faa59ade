package stats

import (
	"context"
	"time"

	"github.com/trefoil-mq/trefoil/broker/discard"
)

// Discards is what a node has discarded outside its living queues.
type Discards struct {
	Counts discard.Counts
	Recent []discard.Key
	Since  time.Time
}

// discards spends only a part of the caller's timeout on near misses. The next round finds the rest.
func (c *Collector) discards(ctx context.Context) Discards {
	ctx, cancel := context.WithTimeout(ctx, askTimeout/4)
	defer cancel()
	return Discards{Counts: c.config.Discards.Counts(), Recent: c.config.Discards.Recent(ctx), Since: c.started}
}
