// Package history keeps a day of the depths and totals of every queue, every vhost and the cluster.
//
// A series has a point only where something changed, so an idle queue costs next to nothing. With age,
// points are dropped and never averaged: of each stretch the deepest and the last stay, so a spike keeps its height.
//
// It does no I/O and reads no clock. Package stats feeds a Store, which guards itself. Read series.go, then store.go.
package history
