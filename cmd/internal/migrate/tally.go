package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Outcome is what became of one queue.
type Outcome struct {
	QueueName
	// Before and Left count at the source, and Arrived at the destination, where consumers may have taken some.
	Before, Moved, Left, Arrived uint64
	// Repeats are those of the Moved that had been taken before, and so may be at the destination twice.
	Repeats uint64
	Reasons []string // why some are left
	// Copied is set for a stream, which stays at the source too. Nothing of it counts as left.
	Copied bool
}

var errNotReached = errors.New("they came later, or the run was interrupted")

// tally counts both sides after a run.
func (p *Plan) tally(ctx context.Context, moves []*move) (outcomes []Outcome, _ error) {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	var left, arrived, delayed []Backlog
	err := p.insist(ctx, func() (err error) {
		if left, err = p.count(ctx, p.Source, true); err == nil {
			delayed, err = p.delayedInExchanges(ctx)
		}
		if err == nil && p.ToRabbitMQ {
			arrived, err = p.count(ctx, p.Destination, false)
		} else if err == nil {
			arrived, err = p.list(ctx, p.Destination)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%d messages have moved, but what is left cannot be counted: %w: run the command again", p.Progress().Moved, err)
	}
	rows := map[QueueName]*Outcome{}
	row := func(q QueueName) *Outcome {
		if rows[q] == nil {
			rows[q] = &Outcome{QueueName: q}
		}
		return rows[q]
	}
	for _, q := range p.Backlogs {
		row(q.QueueName).Before = q.Messages()
	}
	failures, copied := map[QueueName]error{}, map[QueueName]bool{}
	for _, m := range moves {
		row(m.queue).Moved, row(m.queue).Repeats, failures[m.queue], copied[m.queue] = m.moved, m.repeats, m.failure, m.copied
	}
	for _, q := range left {
		o := row(q.QueueName)
		if o.Copied = copied[q.QueueName]; o.Copied {
			if failure := failures[q.QueueName]; failure != nil {
				o.Reasons = []string{failure.Error()}
			}
			continue
		}
		if o.Left, o.Reasons = q.Messages(), q.Stranded(); q.Ready > 0 && q.Obstacle() == "" {
			o.Reasons = append(o.Reasons, fmt.Sprintf("%d ready: %v", q.Ready, cmp.Or(failures[q.QueueName], errNotReached)))
		}
	}
	for _, q := range arrived {
		if o := rows[q.QueueName]; o != nil {
			o.Arrived = q.Messages()
		}
	}
	for _, o := range rows {
		outcomes = append(outcomes, *o)
	}
	for _, x := range delayed {
		outcomes = append(outcomes, Outcome{QueueName: x.QueueName, Left: x.Delayed, Reasons: []string{"they wait in this delayed exchange: run again once they are due"}})
	}
	slices.SortFunc(outcomes, func(a, b Outcome) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return outcomes, nil
}
