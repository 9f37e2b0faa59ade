// Package machine is the state of one queue as a pure function of its Raft log.
//
// A Machine reads no clock, disk or socket, and never lets map order decide an outcome, so replicas
// that apply the same entries hold the same state and write the same snapshot. It holds references
// to messages, never their bodies. One goroutine at a time may use it.
//
// Commands come in numbered batches, and a batch applies only if it is its sender's next. Effects
// leave as numbered events, which stay in the state until their sender reports that it has them.
// An election therefore loses no effect, and a sender knows a repeated one by its number.
//
// A message is in one place at a time:
//
//	   ┌─► delayed (delay.go) ◄─ retry ─┐
//	   │         ▼                      │
//	publish ─► ready (backlog.go) ◄─► held by a sender (settle.go) ─► acknowledged
//	             └──────────┬──────────────┘
//	          dead letter (deadletter.go) ─► forwarded, or discarded and counted
//	                        ▼
//	               parked (parked.go) ─► replayed or removed by a person
//
// In an ordered queue a message waits in the backlog until its turn has come (keys.go, line.go), and in a shared
// one tenants take turns (tenants.go). Only for those does the machine look into a payload (labels.go).
//
// A stream has none of those places. Its entries become chunks, which the caller writes to files (stream.go).
// Nor has a store, which keeps the latest message of each routing key (store.go).
//
// Read machine.go first, then apply.go. The scripts in testdata show each rule at work.
package machine
