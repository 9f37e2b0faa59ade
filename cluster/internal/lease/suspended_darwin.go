package lease

import "golang.org/x/sys/unix"

const awakeClock, bootClock = unix.CLOCK_UPTIME_RAW, unix.CLOCK_MONOTONIC_RAW
