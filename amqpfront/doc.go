// Package amqpfront serves AMQP 0-9-1: connections, channels, confirms, acknowledgements,
// prefetch, transactions and reply codes. What a method means for the cluster is the broker's job.
//
// All the state of a connection and its channels sits under the connection's one mutex, which is
// never held while waiting. Whoever holds it only notes what must happen, and unlocking makes it
// happen, so a burst of frames costs one settlement for each consumer and one write. An idle
// connection has one goroutine, its reader. Others exist only while they have work: the writer,
// the pump that loads deliveries, and one for each channel whose method waits for the cluster.
//
// A publish is confirmed only after every destination has stored it. A client that floods or
// stops reading costs bounded memory, and delays no other connection.
//
// Read connection.go first, then channel.go, publish.go and pump.go.
package amqpfront
