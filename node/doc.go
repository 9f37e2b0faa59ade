// Package node wires the parts of one broker together, and starts and stops them in order.
//
// It promises that a node which cannot start has contacted no peer over a taken port or a wrong
// directory and holds nothing open, and that Close leaves no goroutine behind. It keeps no state of
// its own. Several nodes can run in one process. Read node.go first.
package node
