// Package client is the AMQP 0-9-1 client of links and of migrate. A connection has one channel, on which
// it declares, and then either consumes or publishes.
//
// It exists because a message must cross byte for byte, in bounded memory. amqp091-go decodes properties
// into a struct in which a priority of 0 is no priority and cluster_id has no place, and it buffers
// deliveries without limit.
//
// Each connection has a reader, a writer and a heartbeat goroutine, which Close waits for. A refusal is an
// *errs.Error whose kind is the reply code. Read conn.go first.
package client
