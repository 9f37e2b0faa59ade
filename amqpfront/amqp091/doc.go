// Package amqp091 serves AMQP 0-9-1: frames, channels, delivery tags, transactions and reply codes.
// What a method means is package broker's job.
//
// A connection's reader (reader.go) is one goroutine, which parses frames and hands commands to channels.
// Each channel (channel.go) runs its commands in order under its own mutex. Package front gathers what they
// send, so a burst of frames costs one write.
//
// Read reader.go first, then channel.go, publish.go and deliver.go.
package amqp091
