package wal

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// ending is where a group's log ended before it was damaged.
type ending struct {
	index, term uint64
	known       bool
}

// Extent is Last as it was before any damage that Open found, if the records that are left tell that.
func (g *Group) Extent() (index, term uint64, known bool) {
	vanished := !g.exists.Load() && slices.ContainsFunc(g.log.Damage(), func(d Damage) bool { return d.Group == 0 || d.Group == g.id })
	g.mu.Lock()
	defer g.mu.Unlock()
	if e := g.ending; e != nil {
		return e.index, e.term, e.known
	}
	index, term = g.last()
	return index, term, !vanished
}

// Matches reports whether data is what an entry held before it was damaged.
func (g *Group) Matches(index uint64, data []byte) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	e, ok := g.entry(index)
	return ok && int(e.length) == len(data) && e.sum == checksum(data)
}

// follow keeps track of the group's true end while its records are replayed. A checkpoint or an
// entry says where the log ended whatever came before it, and so makes up for records that are lost.
func (p *replay) follow(rec *record, intact bool) {
	switch index, term := p.g.last(); rec.typ {
	case recordEntry:
		p.ending = ending{rec.index, rec.term, true}
	case recordCheckpoint, recordDrop:
		p.ending = ending{index, term, intact}
	case recordTruncate:
		p.ending = ending{index, term, !p.hurt && !p.doubtful}
	}
}

// keepEnding leaves the true end with a group whose state may no longer show it.
func (p *replay) keepEnding(lastRecord position) {
	g := p.g
	// Damage that an earlier Open found has been written over since.
	inherited := slices.ContainsFunc(p.inherited, func(d Damage) bool { return d.Group == 0 || d.Group == g.id })
	if p.hurt || inherited || len(p.holes) > 0 {
		// A hole at zero stands for segments that may be missing anywhere.
		lostLater := len(p.holes) > 0 && (p.holes[0] == 0 || p.holes[len(p.holes)-1] > lastRecord)
		g.ending = &ending{p.ending.index, p.ending.term, p.ending.known && !inherited && !lostLater}
	}
}

// ID is the same for a log and its copies, and for no other. Clients must not learn it.
func (l *Log) ID() uint64 { return uint64(l.dir.salt) }

// Opened is where the log ended when Open found it.
func (l *Log) Opened() Ticket { return l.opened }

// Synced covers every write that is durable.
func (l *Log) Synced() Ticket { return Ticket(l.synced.Load()) }

// Exists reports whether a group has written something since it was last dropped.
func (l *Log) Exists(id ids.Queue) bool { return l.Group(id).exists.Load() }
