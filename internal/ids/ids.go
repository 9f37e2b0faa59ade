// Package ids holds the identifiers that every layer shares. Zero means "none" in each.
package ids

import "fmt"

// Node names a data directory for as long as it exists: a node that comes back empty is a new one.
type Node uint64

func (n Node) String() string { return fmt.Sprintf("%016x", uint64(n)) }

// Version counts the changes that the catalog has committed.
type Version uint64

// Queue is the version at which a queue was declared, so it is never reused.
type Queue uint64

// Incarnation is one unbroken period in which the cluster counts a node as running. It is the version at
// which that period began, so a later one has a higher number.
type Incarnation uint64

// Sender is one incarnation of one node, as a queue knows it.
type Sender struct {
	Node        Node
	Incarnation Incarnation
}

// Link is a digest of what names a shovel or a federation link, so every node knows it by the same one.
type Link uint64

func (l Link) String() string { return fmt.Sprintf("%016x", uint64(l)) }
