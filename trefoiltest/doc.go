// Package trefoiltest runs the real broker inside a Go test, alone or as a cluster that can lose nodes.
//
//	url := trefoiltest.Start(t).URL()
//
// Every broker has its own ports and data, and is gone when its test ends, so tests may run in parallel.
// A failed test shows the broker's log. Methods that can fail do so with t.Fatal, so call them from the
// test's own goroutine.
package trefoiltest
