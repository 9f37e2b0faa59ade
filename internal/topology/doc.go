// Package topology names what the routing table holds (objects.go) and how it can change
// (changes.go), and encodes both for the catalog and for gossip. It also knows what a queue's
// arguments mean (behaviour.go) and when two declarations agree (equivalence.go).
// What an operator manages is in access.go, policy.go, links.go and administration.go.
//
// It has no state: the table itself is in package routing. Refusals are *errs.Error values with
// RabbitMQ's texts, which is why some of them read like Erlang terms.
package topology
