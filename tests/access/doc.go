// Package access tests the built binary's users, rights, limits, policies and TLS. Changes are made
// over HTTP on one node, and their effect is seen over AMQP on another.
package access
