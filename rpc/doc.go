// Package rpc connects the nodes of a cluster over gRPC, and tells which of them are reachable.
//
// Two nodes that know each other's address share one peering, made of five TLS connections:
//
//	lower id                      higher id
//	   │ ──────── messages ────────▶ │   Send, in both directions
//	   │ ───────── pings ──────────▶ │   nothing else, so that bulk cannot delay them
//	   │ ◀──────── pings ─────────── │
//	   │ ───────── calls ──────────▶ │   Call and Dial
//	   │ ◀──────── calls ─────────── │
//
// A peering is up when all five work. When one breaks or falls silent, all are closed, and the node
// with the lower id starts a new peering. Nothing is carried over or resent. Pings also say how the
// sender's disk answers, and a node whose disk hangs keeps its peerings down (disk.go).
//
// For each peer, watchers and handlers see: up, a prefix of what the peer sent on that peering, down,
// up, and so on. A message is therefore lost only if the next event at its sender is down and
// its receiver gets an up before any later message.
//
// One goroutine for each peer runs its peerings in turn and makes all those callbacks. Start with
// mesh.go, then remote.go and peering.go.
package rpc
