// Package trefoil runs a Trefoil broker inside a Go program. Clients connect to it with any
// AMQP 0-9-1 library, as they would to RabbitMQ. For tests, see package trefoiltest.
//
// Any number of nodes can run in one process. They share no state, handle no signals, and change no
// setting of the garbage collector. The memory alarm goes by the whole process, and while it is raised
// a node forces collections.
//
// This package and trefoiltest are the module's only Go API. Its other packages can change in any release.
package trefoil
