// Package management tests what the HTTP API and the metrics of the built binary say of a whole cluster.
// What one node can show is tested beside the API, in httpfront.
//
// Most tests share one cluster of three nodes, each in a vhost of its own. Those that stop nodes or
// count a whole node's traffic start their own.
package management
