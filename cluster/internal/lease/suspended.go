package lease

import (
	"time"

	"golang.org/x/sys/unix"
)

// timeSuspended is how long the machine has been suspended since it booted.
func timeSuspended() time.Duration {
	var awake, all unix.Timespec
	// They fail only for a clock that the system lacks.
	_, _ = unix.ClockGettime(awakeClock, &awake), unix.ClockGettime(bootClock, &all)
	return time.Duration(all.Nano() - awake.Nano())
}
