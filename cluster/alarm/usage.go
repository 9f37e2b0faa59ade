package alarm

// Usage is where this node stands against its limits. Sizes are in bytes.
type Usage struct {
	MemoryUsed, MemoryLimit uint64
	DiskFree, DiskFreeLimit uint64
	MemoryAlarm, DiskAlarm  bool
}

// Usage measures this node now. DiskFree is zero if it cannot be measured, which the monitor logs.
func (m *Monitor) Usage() Usage {
	m.mu.Lock()
	own := m.raised[thisNode]
	m.mu.Unlock()
	free, _ := m.disk.diskFree(m.disk.dir)
	return Usage{
		MemoryUsed: m.memory.memoryInUse(), MemoryLimit: m.memory.limit.bytes(),
		DiskFree: free, DiskFreeLimit: m.disk.limit.bytes(),
		MemoryAlarm: own&memoryAlarm != 0, DiskAlarm: own&diskAlarm != 0,
	}
}
