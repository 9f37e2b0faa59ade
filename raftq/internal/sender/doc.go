// Package sender is a node's end of its exactly-once conversation with each queue.
//
// A sender gathers commands into numbered batches and keeps each batch until the queue has
// applied it. The queue applies only the next in number, so after a leader change the sender
// simply sends all of them again. The queue's answers are numbered events, resent likewise.
//
// One goroutine, Pool.Run, sends for all senders. Read sender.go first.
package sender
