// Package placement decides which members hold a queue's replicas and which should lead it.
// It is pure: members and queues go in, lists come out. place.go serves new queues, rebalance.go the rest.
package placement
