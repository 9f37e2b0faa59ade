// Package definitions moves a cluster's users, vhosts, policies and topology to and from RabbitMQ's
// JSON form. It has no state.
//
// An import is tried on a copy of the table, so a file with a mistake changes nothing. It adds
// and replaces, and never deletes. Read import.go, then sections.go.
//
// The HTTP API shares the readers (entries.go) and the shapes (shapes.go) of single entries.
package definitions
