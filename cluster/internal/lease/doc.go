// Package lease has the two ends of a lease: the Holder on each node, and the Ledger on the catalog's leader.
//
// The promise: while a node's lease is valid, its table has every change that any client has been told of.
// The holder counts from before it asked and the ledger from after it committed, so the ledger always
// believes in a lease for longer than its holder does. Start at holder.go.
package lease
