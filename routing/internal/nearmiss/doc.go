// Package nearmiss decides whether a routing key or a header only just failed to match a binding,
// and says what differs. It keeps no state. Read miss.go first.
package nearmiss
