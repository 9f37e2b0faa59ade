// Package stompfront serves STOMP 1.0 to 1.2, with RabbitMQ's destinations and headers. It is no API.
//
// One goroutine reads a connection and does its frames in order. Receipts go out in that order too, so each vouches
// for every frame before it. Messages are those of AMQP 0-9-1.
//
// Read connection.go first, then send.go and subscribe.go.
package stompfront
