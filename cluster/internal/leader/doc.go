// Package leader is what a node does while it leads the catalog: it commits changes and renewals, ends
// the incarnations of silent nodes, admits and removes members, keeps three voters and rebalances.
//
// A Leader lasts for one Raft term and keeps nothing that the next leader needs. All commits go through
// one goroutine, so each decision is made on the table as the last commit left it.
// Start at leader.go, then commit.go.
package leader
