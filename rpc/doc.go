// Package rpc connects the nodes of a cluster over gRPC, and tells which of them are reachable.
//
// Two nodes that know each other's address share one link, made of five TLS connections:
//
//	lower id                      higher id
//	   │ ──────── messages ────────▶ │   Send, in both directions
//	   │ ───────── pings ──────────▶ │   nothing else, so that bulk cannot delay them
//	   │ ◀──────── pings ─────────── │
//	   │ ───────── calls ──────────▶ │   Call and Dial
//	   │ ◀──────── calls ─────────── │
//
// A link is up when all five work. When one breaks or falls silent, all are closed, and the node
// with the lower id starts a new link. Nothing is carried over or resent. Pings also say how the
// sender's disk answers, and a node whose disk hangs keeps its links down (disk.go).
//
// For each peer, watchers and handlers see: up, a prefix of what the peer sent on that link, down,
// up, and so on. A message is therefore lost only if the next event at its sender is down and
// its receiver gets an up before any later message.
//
// One goroutine for each peer runs its links in turn and makes all those callbacks. Start with
// mesh.go, then remote.go and link.go.
package rpc
