// Package event says what happened in the cluster, and keeps one list of it on every node.
//
// A node adds what happens on it, and its peers copy that. No event needs a majority, so a node that is
// cut off still records, and the lists become one again when the nodes meet.
//
// A Journal owns the list under its mutex, and one goroutine has the file. Read event.go, then journal.go.
package event
