// Package route gets a node's requests to the catalog's leader, directly or through a peer that reaches
// both. When a majority of the voters has no leader, it makes the one with the best log campaign at once,
// so that a failover takes as long as the peerings need to notice, and no Raft timer is involved.
// Start at router.go.
package route
