// Package stats lets any node describe the whole cluster: its nodes, the counts of its queues and
// its clients. It asks every reachable node when someone wants to know, and otherwise only for the
// history, which takes a round of what has changed every ten seconds (recorder.go).
//
// An answer is at most a second old, wakes no queue, and leaves out a node that is down or slow
// rather than wait for it. Rates compare an answer with an earlier one.
//
// Each survey owns its samples under its own lock; samples never change and may be shared.
// Read collector.go, then survey.go.
package stats
