// Package gossip runs memberlist: it finds the other nodes, keeps their addresses, and carries packets
// about the table. It decides nothing about failures; rpc's peerings and the leases do.
//
// Each process has a memberlist name of its own, so a node that restarts, on any address, never
// conflicts with what its peers remember. Start at gossip.go.
package gossip
