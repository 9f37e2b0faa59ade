// Package activity describes what the clients of one node are doing: connections, channels,
// consumers and their counters. Package broker fills these values in, and they travel between nodes.
//
// It has no state. Read clients.go, then counters.go.
package activity
