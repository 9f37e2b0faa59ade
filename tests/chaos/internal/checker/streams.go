package checker

import "github.com/trefoil-mq/trefoil/tests/chaos/internal/history"

// checkReads holds the readers of the stream to one sequence, without gaps.
func (r *run) checkReads() {
	at, next := map[int64]history.Message{}, map[history.Connection]int64{}
	for _, e := range r.events {
		if e.Kind != history.Read {
			continue
		}
		if other, seen := at[e.Offset]; seen && other != e.Message {
			r.report(Diverged, e.At, "offset %d of %s was %v, and is %v on node %d", e.Offset, e.Queue, other, e.Message, r.connections[e.Connection].node+1)
		}
		if due, begun := next[e.Connection]; begun && e.Offset != due {
			r.report(Diverged, e.At, "a reader of %s got offset %d where %d was due", e.Queue, e.Offset, due)
		}
		at[e.Offset], next[e.Connection] = e.Message, e.Offset+1
	}
}

// checkReadsStay finds a message that was read before it was committed, and is not there in the end.
func (r *run) checkReadsStay() {
	for _, e := range r.events {
		if e.Kind == history.Read && len(r.byPlace[place{e.Queue, e.Message}]) == 0 {
			r.report(Lost, e.At, "%v was read at offset %d of %s, and is gone", e.Message, e.Offset, e.Queue)
		}
	}
}
