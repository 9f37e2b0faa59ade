// Package streamfront serves RabbitMQ's stream protocol. It is no API.
//
// One goroutine reads a connection and answers its requests in order. Each subscription that reads has
// a goroutine, which moves whole chunks from the core to the socket. Any node serves any stream, so
// a client hears of no change of leader.
//
// Read connection.go first, then publish.go and subscribe.go.
package streamfront
