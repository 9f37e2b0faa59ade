// Package links runs shovels and federation. It is a client of package broker, like a front without a listener.
//
// The table says which links there should be (plan.go). A node claims a link in the catalog before it starts
// it, so each runs once, and the claim ends with the node's incarnation (supervisor.go). A runner keeps its
// link connected and knows its state (runner.go). Package transfer moves the messages.
//
// The supervisor's goroutine starts and stops the runners, each of which guards its own status.
// Read those three files, then shovel.go, exchange.go and queue.go.
package links
