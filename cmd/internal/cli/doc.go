// Package cli is the command line of the trefoil binary. Each command is a struct of its flags with a
// Run method. serve, dev and recover work on data directories; the others call a node's HTTP API.
//
// Results go to standard output, and logs and progress to standard error. A failure is one line and a
// non-zero status. Read main.go first.
package cli
