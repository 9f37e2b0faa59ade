// Package httpfront serves RabbitMQ's management API under /api, and Go's profiles under /debug/pprof.
//
// Any node answers for the whole cluster. Objects come from its routing table and counts from
// package stats, so reading wakes no queue and needs no majority. Whatever AMQP can do too goes
// through a broker.Conn, and so meets the same permission checks.
//
// It has no state of its own. Read routes.go, which lists every route with the role it needs, then
// api.go. Each kind of object has a file with its JSON shape and its handlers, which get only what they use.
package httpfront
