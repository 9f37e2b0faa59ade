// Package amqpfront serves AMQP 0-9-1: frames, channels, delivery tags, transactions and reply codes.
// What a method means is package broker's job.
//
// A connection has three parts. Its reader (reader.go) is one goroutine, which parses frames and hands
// commands to channels. Each channel (channel.go) runs its commands in order under its own mutex. The
// writer (writer.go) gathers what they send, so a burst of frames costs one write. An idle connection
// has only the reader's goroutine; the others exist while they have work.
//
// A client that floods or stops reading costs bounded memory, and delays no other connection.
//
// Read reader.go first, then channel.go, publish.go and deliver.go.
package amqpfront
