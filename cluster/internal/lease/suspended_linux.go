package lease

import "golang.org/x/sys/unix"

const awakeClock, bootClock = unix.CLOCK_MONOTONIC, unix.CLOCK_BOOTTIME
