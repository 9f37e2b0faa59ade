// Package queue is the vocabulary in which the broker speaks to replicated queues. It holds no logic.
//
// Read sender.go first. Package raftq implements Sender, and its state machine acts on Settings.
package queue
