// Package discard is one node's ledger of the messages that it dropped, since it started.
//
// A queue counts its own discards in its replicated state. The ledger has the rest: messages that
// reached no queue, and the last counts of deleted queues. It also keeps the latest unroutable
// keys, and looks for their near misses only when they are read or logged, never while a
// publisher waits.
//
// Read ledger.go first.
package discard
