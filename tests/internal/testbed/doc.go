// Package testbed runs clusters of the built trefoil binary for black-box tests.
//
// It returns errors instead of taking a testing.T, so that TestMain can use it. Nodes keep their
// addresses across restarts and never outlive the test process. A Node may be used from any
// goroutine, but only one at a time should start and stop it. Read cluster.go first.
package testbed
