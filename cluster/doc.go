// Package cluster makes a node part of a cluster: it finds the other nodes, orders changes to the routing
// table, brings them to every node, and says when this node may act on its copy.
//
// It promises that when Submit returns, every node whose Leased is true has the change; that a change is
// applied once, however often it had to be sent; and that an incarnation ends only after its lease has.
//
// Start at cluster.go, then submit.go and incarnation.go. The machinery is below internal: gossip finds
// nodes, catalog is the Raft group, route finds its leader, leader does that leader's work, and feed
// writes the live table. docs/cluster.md explains the rules.
package cluster
