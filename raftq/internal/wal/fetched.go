package wal

import "slices"

// ForgetSpans frees what PutSpans stored for entries above the snapshot: a transfer that was given up.
func (g *Group) ForgetSpans() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	next := g.state
	next.fetched = slices.DeleteFunc(slices.Clone(g.fetched), func(e extent) bool { return e.Index > g.snapshot.index })
	if len(next.fetched) == len(g.fetched) {
		return nil
	}
	_, err := g.checkpoint(next)
	return err
}

// SnapshotBytes is the size of the bodies that the latest snapshot names.
func (g *Group) SnapshotBytes() (bytes uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.live {
		bytes += uint64(e.Length)
	}
	return bytes
}
