// Package broker holds the operations that every client protocol shares: declaring, binding and
// deleting, checking and routing a publish, forwarding dead letters, direct reply-to, and browsing,
// removing and replaying messages.
//
// A protocol front end gets a Client for each connection, and does everything through its methods,
// so each operation has one place that knows both the user and the object. No answer rests on the
// routing table unless the node held its lease after the request arrived. A refusal is an
// *errs.Error with RabbitMQ's code and text.
//
// The table and the queues own all lasting state. Read client.go first, then publish.go.
package broker
