// Package management tests the HTTP API and the metrics of the built binary.
//
// Most tests share one cluster of three nodes, each in a vhost of its own. Those that stop nodes or
// count a whole node's traffic start their own.
package management
