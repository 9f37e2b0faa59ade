package wal

import (
	"cmp"
	"errors"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// Damage is a loss of synced data.
type Damage struct {
	// Group has lost entries, its vote, its snapshot or bodies. Zero means that any group may have, even one
	// that Groups no longer lists.
	Group ids.Queue
	// Detail gives the file, the offset and the cause.
	Detail string
}

// Damage lists what this Open or an earlier one found, until ClearDamage.
func (l *Log) Damage() []Damage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.damage)
}

// ClearDamage durably forgets the damage, once the caller has dealt with it. The damaged segments, which
// were kept untouched, are then emptied and deleted.
func (l *Log) ClearDamage() error {
	l.mu.Lock()
	repaired, refusal := l.repaired, l.refusal
	l.mu.Unlock()
	if err := cmp.Or(refusal, l.Wait(repaired)); err != nil {
		return err
	}
	l.mu.Lock()
	damage := l.damage
	l.damage = nil
	l.mu.Unlock()
	if err := l.reclaim(true); err != nil {
		if !vfs.IsFull(err) && !errors.Is(err, ErrClosed) {
			l.fail(err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.damage = append(l.damage, damage...)
		return err
	}
	wake(l.untidy)
	return nil
}

func (l *Log) report(d Damage) { l.damage = append(l.damage, d) }

// repair queues a checkpoint of each damaged group, so that later writes build on what survived and no
// replay depends on a damaged record. The manifest has the damage before any of them is written.
func (r *recovery) repair(hurt []*Group) error {
	l := r.log
	slices.SortFunc(l.damage, func(a, b Damage) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Detail, b.Detail))
	})
	l.damage = slices.Compact(l.damage)
	if len(r.holes) > 0 {
		hurt = l.allGroups()
	}
	for _, g := range hurt {
		ticket, err := g.rewrite(g.state)
		if err != nil {
			return err
		}
		l.repaired = max(l.repaired, ticket)
	}
	return nil
}
