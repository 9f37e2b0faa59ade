// Package queue is the vocabulary in which the broker speaks to replicated queues. It holds no logic.
//
// Read session.go first. Package raftq implements Session, and its state machine acts on Settings.
package queue
