package catalog

import (
	"encoding/binary"
	"errors"
	"math"
)

// Bolt's pages, in the machine's byte order:
//
//	page            id u64 | kind u16 | elements u16 | overflow u32 | elements of 16 bytes
//	branch element  key offset u32 | key size u32 | child page u64
//	leaf element    flags u32 | key offset u32 | key size u32 | value size u32
//	bucket value    root page u64 | sequence u64 | if the root is 0, a leaf page
//	free list       a page whose elements are page ids u64; if it counts 0xFFFF, the first is the true count
const (
	branchPage, leafPage       = 1, 2
	kindAt, countAt            = 8, 10
	headerBytes, elementBytes  = 16, 16
	bucketFlag, bucketBytes    = 1, 16
	metaRootAt, metaSequenceAt = 32, 64
	metaFreeListAt, idBytes    = 48, 8
)

var errTangled = errors.New("its pages do not form a tree")

// checkTree makes sure that no page of a bolt file leads back to itself. Bolt would follow such a loop until
// the stack overflows, which no program survives. Nor may anything lead to a free page, whose old records
// have good checksums. Like bolt, it panics on an offset outside the file.
func checkTree(file []byte) error {
	meta := latestMeta(file)
	seen := freePages(file, meta)
	for due := []uint64{binary.NativeEndian.Uint64(meta[metaRootAt:])}; len(due) > 0; due = due[1:] {
		if seen[due[0]] {
			return errTangled
		}
		seen[due[0]] = true
		children, err := childPages(file[due[0]*pageBytes:])
		if err != nil {
			return err
		}
		due = append(due, children...)
	}
	return nil
}

func latestMeta(file []byte) []byte {
	meta, other := file, file[pageBytes:]
	if binary.NativeEndian.Uint64(other[metaSequenceAt:]) > binary.NativeEndian.Uint64(meta[metaSequenceAt:]) {
		return other
	}
	return meta
}

func freePages(file, meta []byte) map[uint64]bool {
	order := binary.NativeEndian
	list := file[order.Uint64(meta[metaFreeListAt:])*pageBytes:]
	count, ids := uint64(order.Uint16(list[countAt:])), list[headerBytes:]
	if count == math.MaxUint16 {
		count, ids = order.Uint64(ids), ids[idBytes:]
	}
	free := map[uint64]bool{}
	for i := range count {
		free[order.Uint64(ids[i*idBytes:])] = true
	}
	return free
}

// childPages also checks that keys and values follow the elements without a gap, as bolt writes them.
// A wrong offset could otherwise point at an old record nearby.
func childPages(page []byte) (children []uint64, err error) {
	order := binary.NativeEndian
	kind, count := order.Uint16(page[kindAt:]), int(order.Uint16(page[countAt:]))
	if kind != branchPage && kind != leafPage {
		return nil, errTangled
	}
	end := headerBytes + count*elementBytes
	for i := range count {
		at := headerBytes + i*elementBytes
		field := func(n int) int { return int(order.Uint32(page[at+4*n:])) }
		keyAt, keySize, valueSize := at+field(0), field(1), 0
		if kind == leafPage {
			keyAt, keySize, valueSize = at+field(1), field(2), field(3)
		}
		if keyAt != end {
			return nil, errTangled
		}
		end += keySize + valueSize
		if kind == branchPage {
			children = append(children, order.Uint64(page[at+8:]))
		} else if field(0)&bucketFlag != 0 {
			bucket := page[keyAt+keySize:]
			if root := order.Uint64(bucket); root != 0 {
				children = append(children, root)
			} else if inner, err := childPages(bucket[bucketBytes:]); err != nil || len(inner) > 0 {
				return nil, errTangled
			}
		}
	}
	return children, nil
}
