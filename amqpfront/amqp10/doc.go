// Package amqp10 serves AMQP 1.0: sessions, links, credit, outcomes, RabbitMQ's addresses and its management
// link. What they mean is package broker's job, where a session is a channel.
//
// A connection's reader (reader.go) is one goroutine, which hands each frame to its session. A session
// (session.go) guards itself and its links with one mutex, and runs what must wait for the cluster in
// order on a goroutine of its own, so that attaching one link holds up no other.
//
// We answer on the channel and the handle that the client chose. Read reader.go first, then session.go,
// attach.go, publish.go and deliver.go.
package amqp10
