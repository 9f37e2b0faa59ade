// Package datadir owns a node's data directory: its lock, and the identity that ties it to one node
// of one cluster. The identity is kept twice, so that one damaged file costs nothing.
// Start at datadir.go; sealed.go has the format of the cluster's files.
package datadir
