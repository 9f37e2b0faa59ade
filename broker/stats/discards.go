package stats

import (
	"context"
	"time"

	"github.com/trefoil-mq/trefoil/broker/discard"
)

// Ledger is what a node has discarded outside its living queues.
type Ledger struct {
	Counts discard.Counts
	Recent []discard.Key
	Since  time.Time
}

// ledger spends only a part of the asker's patience on near misses. The next round finds the rest.
func (c *Collector) ledger(ctx context.Context) Ledger {
	ctx, cancel := context.WithTimeout(ctx, askTimeout/4)
	defer cancel()
	return Ledger{Counts: c.config.Discards.Counts(), Recent: c.config.Discards.Recent(ctx), Since: c.started}
}
