// Package wal is the one log of a node. It holds the Raft entries, votes, snapshots and message bodies of
// every queue group, so that one write and one sync serve them all. docs/storage.md describes the files.
//
// A write is visible to reads at once and returns a Ticket. Writes become durable in the order of their
// tickets, across all groups, and Log.Wait returns when one is.
//
// A group's durable state is its latest checkpoint plus its later records. The group holds every segment
// that this state needs (hold.go). A segment that nobody holds is recycled (reclaim.go), and the compactor
// moves groups out of sparse ones (compact.go).
//
// Two goroutines run from Open to Close: the flusher, which alone writes segments, and the compactor.
// Log.mu guards the queue of unwritten records, the cache and the segment table; it is never held across
// I/O, and it is the only lock taken under a Group's or under the directory's.
//
// Read group.go first, then queue.go, flush.go and open.go.
package wal
