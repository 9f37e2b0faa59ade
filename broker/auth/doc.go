// Package auth decides who may log in (login.go) and what a user's tags allow (principal.go). Users are
// in the routing table, or a provider vouches for them (provider.go, and the packages below). The only state
// here is the memory of recent failures (throttle.go) and of logins with an old password (rotation.go).
// Rights to queues and exchanges are checked by broker.Conn.
package auth
