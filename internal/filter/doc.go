// Package filter picks the messages of a stream for a reader, by the filter expressions of AMQP 1.0: lists
// of properties, or SQL. A filter is checked and bounded when it is made, and matching cannot fail.
// It is no API. Read filter.go, then sql.go.
package filter
