package raftq

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// scrubBytesPerSecond is how fast stored messages are checked: some 14 GiB an hour.
	scrubBytesPerSecond = 4 << 20
	// scrubQueueBytes is what visiting a queue counts for, so that many empty ones cost little too.
	scrubQueueBytes = 256 << 10
	// scrubBurstBytes is how much is checked between pauses, since on an idle node waking is most of the cost.
	scrubBurstBytes = 2 << 20
	// scrubRest is the pause before each pass.
	scrubRest = 10 * time.Second
)

// scrub reads every snapshot and stored message again and again, to find damage while other
// replicas can still repair it.
func (rs *replicas) scrub() {
	unrepaired := map[*replica]int{} // as last reported
	pace := rs.pacer()
	for wake.Sleep(rs.ctx, scrubRest, nil) {
		reported := unrepaired
		unrepaired = map[*replica]int{}
		for r := range rs.all() {
			if r.volatile || !r.filled() {
				continue
			}
			if n := r.scrub(pace); n > 0 {
				unrepaired[r] = n
				if n != reported[r] {
					rs.logger.Error("stored messages are damaged, and no replica in reach has a good copy", rs.describe(r.id), "runs", n)
				}
			}
			if !pace(scrubQueueBytes) {
				return
			}
		}
	}
}

// scrub returns how many runs of messages stay damaged.
func (r *replica) scrub(pace func(bytes int) bool) int {
	state, err := r.log().SnapshotState()
	if err != nil {
		r.failedToRead(err)
		return 0
	}
	if pace(len(state)); r.stream != nil {
		return r.scrubStream(pace)
	}
	r.mu.Lock()
	var live []wal.Span
	if r.loadMachine() == nil {
		// What has come since the last pass may well be consumed, and so checked, before the next.
		live = slices.DeleteFunc(liveSpans(r.machine), func(s wal.Span) bool { return s.Index > r.scrubbed && r.awake.Load() != nil })
		r.scrubbed = r.applied.Load()
	}
	r.mu.Unlock()

	suspect := map[uint64]bool{} // by entry
	for spans := range portions(live) {
		damaged, size := r.damagedAmong(spans)
		for _, span := range damaged {
			suspect[span.Index] = true
		}
		if !pace(size) || r.ctx.Err() != nil {
			return 0
		}
	}
	if len(suspect) == 0 {
		return 0
	}
	// Most suspects have merely been consumed since they were listed.
	r.mu.Lock()
	live = slices.DeleteFunc(liveSpans(r.machine), func(s wal.Span) bool { return !suspect[s.Index] })
	term := r.appliedTerm
	var damaged []wal.Span
	for spans := range portions(live) {
		found, _ := r.damagedAmong(spans)
		damaged = append(damaged, found...)
	}
	r.mu.Unlock()

	unrepaired := 0
	for spans := range portions(damaged) {
		copies, _ := r.host.peers.fetch(r.ctx, r.id, term, spans)
		unrepaired += len(spans) - r.repair(spans, copies)
	}
	if r.ctx.Err() != nil {
		return 0
	}
	return unrepaired
}

func (r *replica) damagedAmong(spans []wal.Span) (damaged []wal.Span, size int) {
	runs, err := r.log().ReadUncached(spans)
	if err != nil {
		return nil, 0
	}
	for i, run := range runs {
		size += int(spans[i].Length)
		if !intact(run) {
			damaged = append(damaged, spans[i])
		}
	}
	return damaged, size
}

// pacer returns a function that counts the bytes checked, and waits so as to hold the scrub to its
// rate. It reports false if the host is closing.
func (rs *replicas) pacer() func(bytes int) bool {
	catchUpTo := 0
	return func(bytes int) bool {
		if catchUpTo += bytes; catchUpTo < scrubBurstBytes {
			return rs.ctx.Err() == nil
		}
		wait := time.Duration(catchUpTo) * time.Second / scrubBytesPerSecond
		catchUpTo = 0
		return wake.Sleep(rs.ctx, wait, nil)
	}
}
