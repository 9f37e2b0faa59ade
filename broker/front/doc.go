// Package front is what the fronts that keep a socket open have in common: accepting, TLS, logging in,
// gathering writes, heartbeats, and holding a client to the node's budget. It knows no protocol. It is no API.
//
// A front gives Serve a function, which reads one Conn on that connection's only lasting goroutine. Others
// exist while they have work. A client that floods or stops reading costs bounded memory, and delays
// no other connection.
//
// Read conn.go first.
package front
