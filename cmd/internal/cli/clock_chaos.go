//go:build chaos

package cli

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// clockFileInterval is how soon a test's change to the file takes effect.
const clockFileInterval = 100 * time.Millisecond

// wallClock is off by the milliseconds in a file, so that a test can make one node's clock jump.
// Its goroutine lasts as long as the process.
func wallClock() func() time.Time {
	path := os.Getenv("TREFOIL_TEST_CLOCK_FILE")
	if path == "" {
		return time.Now
	}
	var offset atomic.Int64
	read := func() {
		text, _ := os.ReadFile(path) // No file is no offset.
		milliseconds, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		offset.Store(milliseconds)
	}
	read()
	go func() {
		for range time.Tick(clockFileInterval) {
			read()
		}
	}()
	return func() time.Time { return time.Now().Add(time.Duration(offset.Load()) * time.Millisecond) }
}
