// Package broker is all that the protocols share: connections and their rights, declarations,
// publishing with confirms, subscriptions, dead letters, statistics and events (events.go).
//
// A front turns bytes into calls on these:
//
//	Broker ── Conn ── Channel ─┬─ Publisher     Send, then pull Outcomes
//	                           └─ Subscription  pull Next, then Settle
//
// The core only signals. A front's wake functions run on goroutines that serve one connection, so a
// front that blocks delays no queue and no other client. Nothing outside this package talks to a queue.
//
// No answer rests on the routing table unless the node held its lease after the request arrived. A
// refusal is an *errs.Error. The table and the queues own all lasting state, and each type here guards
// its own with its own mutex. Read conn.go first, then publisher.go and subscription.go.
package broker
