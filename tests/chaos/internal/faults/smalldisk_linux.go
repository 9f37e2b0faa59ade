package faults

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// SmallDisk makes path a link to a new tmpfs of this size. It is mounted nowhere, so it is gone
// once the file is closed and the node has ended, however the test ends. It needs root.
func SmallDisk(path string, size int) (*os.File, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a tmpfs: %w", err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigSetString(config, "size", strconv.Itoa(size)); err != nil {
		return nil, fmt.Errorf("size the tmpfs: %w", err)
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("create the tmpfs: %w", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount the tmpfs: %w", err)
	}
	disk := os.NewFile(uintptr(mount), path)
	if err := os.Symlink(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), mount), path); err != nil {
		disk.Close()
		return nil, err
	}
	return disk, nil
}
