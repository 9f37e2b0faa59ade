// Package raftq runs a node's replicas of queues, each a member of its queue's Raft group, and
// carries the node's commands to whichever replica leads.
//
// It promises that a command takes effect exactly once and in order, and is answered only when a
// majority of the replicas has synced it.
//
// A replica (replica.go) lasts as long as the table places the queue on this node. While it is
// awake it has a group (group.go), which is a running hashicorp/raft, and while that leads it has
// the state of a leader (leader.go). Raft's timers are off: search.go and campaign.go hold the elections.
//
// A command passes through senders.go, leader.go, transport.go, inbound.go, applier.go and events.go.
// Read them in that order. supervisor.go starts everything that no client asks for. damage.go,
// history.go and loss.go deal with copies that are damaged, out of date or gone. capture.go serves backups.
package raftq
