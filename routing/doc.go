// Package routing is one node's copy of the routing table: vhosts, exchanges, queues, bindings,
// policies, users and the cluster's members. It decides which declarations are accepted and which queues a
// message reaches. It does no I/O and starts no goroutine.
//
// Tables that are given the same changes in the same order are equal, so nothing here may depend on
// a clock, on map order or on the processor.
//
// There is one writer at a time, and readers take no lock. The writer alters the table in place,
// through sync.Map and atomic pointers, so a change costs what it touches. A reader may see part of
// a change that is under way, but never misses what that change leaves alone.
//
// Read table.go, then route.go. Each exchange type has a file.
package routing
