package wal

import "sort"

// cachedOverheadBytes is charged for each cached payload, so that tiny ones are bounded too.
const cachedOverheadBytes = 64

// cache keeps the payloads at the log's tail, as the writers' own slices. Log.mu guards it.
type cache struct {
	items []cached // ascending; those before first are evicted
	first int
	bytes int64
}

type cached struct {
	at   position
	data []byte
}

func (c *cache) add(at position, data []byte) {
	if len(c.items) == cap(c.items) && c.first > len(c.items)/2 {
		n := copy(c.items, c.items[c.first:])
		clear(c.items[n:])
		c.items, c.first = c.items[:n], 0
	}
	c.items = append(c.items, cached{at, data})
	c.bytes += int64(len(data)) + cachedOverheadBytes
}

// trim evicts the oldest payloads down to limit, but none that the disk does not have yet.
func (c *cache) trim(limit int64, synced position) {
	for c.bytes > limit && c.items[c.first].at < synced {
		c.bytes -= int64(len(c.items[c.first].data)) + cachedOverheadBytes
		c.items[c.first].data = nil
		c.first++
	}
}

// find returns bytes that lie within one payload, or nil.
func (c *cache) find(at position, length uint32) []byte {
	items := c.items[c.first:]
	i := sort.Search(len(items), func(i int) bool { return items[i].at > at }) - 1
	if i < 0 {
		return nil
	}
	from := uint64(at - items[i].at)
	to := from + uint64(length)
	if to > uint64(len(items[i].data)) {
		return nil
	}
	return items[i].data[from:to:to]
}
