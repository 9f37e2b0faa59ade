package machine

import (
	"cmp"
	"iter"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// run is one or more publish records that follow each other in an entry.
type run struct {
	start  queue.MessageID
	length uint32
}

// join extends r by next, if that begins where r ends.
func (r *run) join(next run) bool {
	if r.start.Index() != next.start.Index() || r.start.Offset()+r.length != next.start.Offset() {
		return false
	}
	r.length += next.length
	return true
}

// Live yields the start and byte length of every run of publish records that the queue still needs,
// in ascending order: ready, waiting, delayed, parked and held messages, and dead letters. Apply must not run meanwhile.
func (m *Machine) Live() iter.Seq2[queue.MessageID, uint32] {
	return func(yield func(queue.MessageID, uint32) bool) {
		var current run
		emit := func(next run) bool {
			if current.join(next) {
				return true
			}
			finished := current
			current = next
			return finished.length == 0 || yield(finished.start, finished.length)
		}
		others := m.unorderedRuns()
		for next := range m.ready.runs() {
			for ; len(others) > 0 && others[0].start < next.start; others = others[1:] {
				if !emit(others[0]) {
					return
				}
			}
			if !emit(next) {
				return
			}
		}
		for _, next := range others {
			if !emit(next) {
				return
			}
		}
		if current.length > 0 {
			yield(current.start, current.length)
		}
	}
}

// unorderedRuns sorts the messages that are not kept by rising id: all but those in the lanes that
// were never delayed. It adds the annotations of all.
func (m *Machine) unorderedRuns() []run {
	var runs []run
	addAnnotations := func(msg message) {
		if msg.annotations != 0 {
			runs = append(runs, run{msg.annotations, msg.annotationsSize})
		}
	}
	add := func(msg message) {
		if next := (run{msg.id, msg.size}); len(runs) == 0 || !runs[len(runs)-1].join(next) {
			runs = append(runs, next)
		}
		addAnnotations(msg)
	}
	for _, s := range m.senders {
		for _, h := range s.held.sorted() {
			add(h.message)
		}
	}
	for v := range m.store.all() {
		add(v.message)
	}
	for _, l := range m.letters.window {
		add(l.message)
	}
	for c, state := range m.chunks(everywhere) {
		if state != queue.Ready || !c.rises() {
			for msg := range c.all() {
				add(msg)
			}
		} else if m.annotated {
			for msg := range c.all() {
				addAnnotations(msg)
			}
		}
	}
	slices.SortFunc(runs, func(a, b run) int { return cmp.Compare(a.start, b.start) })
	return runs
}

// rises reports whether the ids in a chunk of the backlog are sure to.
func (c *chunk) rises() bool { return !c.inLine && !c.head.wasDelayed() }

// cursor reads a chunk without changing it.
type cursor struct {
	at   message
	rest reader
}

// runs merges the chunks in which ids rise, whatever their priority.
func (b *backlog) runs() iter.Seq[run] {
	return func(yield func(run) bool) {
		cursors := heap[*cursor]{less: func(a, b *cursor) bool { return a.at.id < b.at.id }}
		for _, c := range b.chunks() {
			if c.rises() {
				cursors.push(&cursor{at: c.head, rest: reader{rest: c.tail()}})
			}
		}
		for cursors.len() > 0 {
			next, more := cursors.top().takeRun()
			if more {
				cursors.fix(0)
			} else {
				cursors.remove(0)
			}
			if !yield(next) {
				return
			}
		}
	}
}

func (c *cursor) takeRun() (taken run, more bool) {
	taken = run{c.at.id, c.at.size}
	for len(c.rest.rest) > 0 {
		if c.at.advance(&c.rest); !taken.join(run{c.at.id, c.at.size}) {
			return taken, true
		}
	}
	return taken, false
}
