// Package migrate moves definitions and backlogs from one broker to another, through their management APIs
// and AMQP, and copies streams through the stream protocol. One of the two is Trefoil.
//
// Survey changes nothing. Run acknowledges a message at the source only once the destination has confirmed it,
// and keeps no state of its own, so it can be cut off at any moment and run again. Read plan.go, then run.go.
package migrate
