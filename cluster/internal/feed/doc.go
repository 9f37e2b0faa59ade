// Package feed keeps a node's live routing table in step with the catalog, through memberlist.
//
// Changes arrive from the leader, from gossip and from the node's own catalog, in any order and any
// number of times; Offer applies each once, in version order. What is missing is fetched from any peer.
// After a start the table stays empty until Seed, and then jumps to the present, so its watchers never
// see a state older than one they saw before the restart. Start at feed.go.
package feed
