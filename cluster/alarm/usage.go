package alarm

// Usage is where this node stands against its limits. Sizes are in bytes.
type Usage struct {
	MemoryUsed, MemoryLimit uint64
	DiskFree, DiskFreeLimit uint64
	MemoryAlarm, DiskAlarm  bool
}

// Own says which of its own alarms this node has raised.
func (m *Monitor) Own() (memory, disk bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.raised[thisNode]&memoryAlarm != 0, m.raised[thisNode]&diskAlarm != 0
}

// Usage measures this node now. DiskFree is zero if it cannot be measured, which the monitor logs.
func (m *Monitor) Usage() Usage {
	u := Usage{MemoryUsed: m.memory.memoryInUse(), MemoryLimit: m.memory.limit.bytes(), DiskFreeLimit: m.disk.limit.bytes()}
	u.DiskFree, _ = m.disk.diskFree(m.disk.dir)
	u.MemoryAlarm, u.DiskAlarm = m.Own()
	return u
}
