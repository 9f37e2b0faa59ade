// Package catalog is the Raft group that decides every change to the routing table.
//
// Every node runs one, but only up to three are in its configuration; the others stay empty. Its files
// are checked whole at each start. A node whose files are damaged comes back as another Raft server, so
// it never votes on the strength of what it has forgotten.
//
// Start at catalog.go. state.go is the state machine, and store.go the checked layer over raft-boltdb.
package catalog
