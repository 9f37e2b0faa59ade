// Package faults harms a cluster of three that is under a workload, and heals it again.
//
// A fault records which nodes it exposes. While it lasts, it requires every node that should be
// able to confirm publishes to do so: the checker alone would take a short fault that stopped the
// whole cluster for a pause. Read stage.go first; All lists the faults.
package faults
