// Package netlab gives each node a network namespace, and drops packets between them with nftables.
//
// The namespaces have no names and are joined by a bridge in one more, so the host's interfaces
// and rules are never touched, and all is gone when the test process and its nodes end.
package netlab
