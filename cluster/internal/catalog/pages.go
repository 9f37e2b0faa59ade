package catalog

import (
	"encoding/binary"
	"errors"
)

// Bolt's pages, in the machine's byte order:
//
//	page            id u64 | kind u16 | elements u16 | overflow u32 | elements of 16 bytes
//	branch element  key offset u32 | key size u32 | child page u64
//	leaf element    flags u32 | key offset u32 | key size u32 | value size u32
//	bucket value    root page u64 | sequence u64 | if the root is 0, a leaf page
const (
	branchPage, leafPage       = 1, 2
	kindAt, countAt            = 8, 10
	headerBytes, elementBytes  = 16, 16
	bucketFlag, bucketBytes    = 1, 16
	metaRootAt, metaSequenceAt = 32, 64
)

var errTangled = errors.New("its pages do not form a tree")

// checkTree makes sure that no page of a bolt file leads back to itself. Bolt would follow such a loop until
// the stack overflows, which no program survives. Like bolt, it panics on an offset outside the file.
func checkTree(file []byte) error {
	meta, other := file, file[pageBytes:]
	if binary.NativeEndian.Uint64(other[metaSequenceAt:]) > binary.NativeEndian.Uint64(meta[metaSequenceAt:]) {
		meta = other
	}
	seen := map[uint64]bool{}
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

func childPages(page []byte) (children []uint64, err error) {
	order := binary.NativeEndian
	kind := order.Uint16(page[kindAt:])
	if kind != branchPage && kind != leafPage {
		return nil, errTangled
	}
	for i := range int(order.Uint16(page[countAt:])) {
		element := page[headerBytes+i*elementBytes:]
		if kind == branchPage {
			children = append(children, order.Uint64(element[8:]))
		} else if order.Uint32(element)&bucketFlag != 0 {
			bucket := element[order.Uint32(element[4:])+order.Uint32(element[8:]):]
			if root := order.Uint64(bucket); root != 0 {
				children = append(children, root)
			} else if order.Uint16(bucket[bucketBytes+kindAt:]) != leafPage {
				return nil, errTangled
			}
		}
	}
	return children, nil
}
