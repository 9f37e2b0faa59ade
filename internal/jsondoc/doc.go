// Package jsondoc reads JSON as people and RabbitMQ's tools write it (parse.go, object.go), and
// converts between JSON and AMQP field tables (table.go). It has no state.
//
// A spelling with one possible meaning is accepted, such as "true" for true. Anything else is an
// error that names the field, and never quotes a text that could be a secret.
package jsondoc
