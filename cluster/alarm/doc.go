// Package alarm says when publishers must be held back because memory or disk is running out.
// An alarm on any reachable node counts on all, since every node stores what any of them accepts.
//
// One goroutine measures this node and tells the peers; their reports arrive on the mesh's
// goroutines. Read monitor.go, then watermarks.go.
package alarm
