// Package workload runs amqp091-go clients on every node of a cluster and records what they see.
//
// Each client has one role and one node, and reconnects to that node for as long as the workload
// runs. Clients judge nothing; that is the checker's job. Read workload.go first, then queues.go.
package workload
