//go:build !chaos

package cli

import "time"

func wallClock() func() time.Time { return time.Now }
