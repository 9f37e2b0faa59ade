// Package client is the AMQP client of links and of migrate. A connection of 0-9-1 has one channel, on which
// it declares, and then either consumes or publishes. One of 1.0 has one link (link10.go).
//
// It exists because a message must cross byte for byte, in bounded memory. amqp091-go decodes properties
// into a struct in which a priority of 0 is no priority and cluster_id has no place, and it buffers
// deliveries without limit. go-amqp turns symbols into strings, and fails on decimals.
//
// Each connection has a reader, a writer and a heartbeat goroutine, which Close waits for. A refusal is an
// *errs.Error whose kind is the reply code. Read conn.go first.
package client
