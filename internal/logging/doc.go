// Package logging keeps a node's log from ever holding the node up (queue.go), and has it name
// peers as operators do (names.go).
package logging
