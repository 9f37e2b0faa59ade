package crashfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

const (
	pageBytes = 4096
	// sectorBytes is the unit that a disk writes whole or not at all.
	sectorBytes = 512
)

// page never changes once an image has it, so images share pages. Nil is a page of zeros.
type page [pageBytes]byte

var zeros page

func (p *page) contents() *page {
	if p == nil {
		return &zeros
	}
	return p
}

// image is the contents of a file.
type image struct {
	size  int64
	pages map[int64]*page
}

func (m image) clone() image {
	pages := make(map[int64]*page, len(m.pages))
	maps.Copy(pages, m.pages)
	return image{m.size, pages}
}

// cut sets the size, and zeroes whatever lies beyond it.
func (m *image) cut(size int64) {
	m.size = size
	maps.DeleteFunc(m.pages, func(number int64, _ *page) bool { return number*pageBytes >= size })
	if last := m.pages[size/pageBytes]; last != nil {
		p := *last
		clear(p[size%pageBytes:])
		m.pages[size/pageBytes] = &p
	}
}

type inode struct {
	current, synced image
	unsynced        map[int64][]*page // every version of a page since the last sync
}

func newInode(m image) *inode {
	return &inode{current: m.clone(), synced: m.clone(), unsynced: map[int64][]*page{}}
}

func (n *inode) read(dst []byte, offset int64) int {
	dst = dst[:max(0, min(int64(len(dst)), n.current.size-offset))]
	for done := 0; done < len(dst); {
		at := offset + int64(done)
		done += copy(dst[done:], n.current.pages[at/pageBytes].contents()[at%pageBytes:])
	}
	return len(dst)
}

func (n *inode) write(data []byte, offset int64) {
	for len(data) > 0 {
		number := offset / pageBytes
		old := n.current.pages[number].contents()
		p := *old
		written := copy(p[offset%pageBytes:], data)
		if old != &zeros || p != zeros {
			version := new(p)
			n.current.pages[number] = version
			n.unsynced[number] = append(n.unsynced[number], version)
		}
		data, offset = data[written:], offset+int64(written)
	}
}

func (n *inode) sync() {
	for number := range n.unsynced {
		n.synced.pages[number] = n.current.pages[number]
	}
	n.synced.size = n.current.size
	clear(n.unsynced)
}

func (n *inode) truncate(size int64) {
	n.current.cut(min(size, n.current.size))
	*n = *newInode(n.current)
}

// crash returns what the disk holds of the file after a power cut.
func (n *inode) crash(random *rand.Rand) *inode {
	after := n.synced.clone()
	// All or nothing are likely outcomes too, and so is a single missing sector.
	survival := [...]float64{0, 0.5, 0.95, 1}[random.IntN(4)]
	for _, number := range slices.Sorted(maps.Keys(n.unsynced)) {
		versions := n.unsynced[number]
		p := *after.pages[number].contents()
		for at := 0; at < pageBytes; at += sectorBytes {
			if random.Float64() >= survival {
				continue
			}
			version := len(versions) - 1
			if survival < 1 {
				version = random.IntN(len(versions))
			}
			copy(p[at:at+sectorBytes], versions[version][at:])
		}
		after.pages[number] = &p
	}
	if random.Float64() < survival {
		after.size = n.current.size
	}
	after.cut(after.size)
	return newInode(after)
}
