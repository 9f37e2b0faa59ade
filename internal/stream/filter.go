package stream

import (
	"hash/crc32"
	"math/bits"
	"slices"
)

// Filter is a Bloom filter of the filter values in a chunk. Its first bit says that an entry has none.
type Filter [32]byte

// Mark is the two bits of a Filter that stand for a value. The zero Mark stands for none.
type Mark [2]uint8

// MarkOf is stored, so it can never change.
func MarkOf(value []byte) Mark {
	hash := uint64(crc32.ChecksumIEEE(value)) * 0x9E3779B97F4A7C15 // A CRC alone keeps similar values similar.
	return Mark{1 + uint8((hash>>48)%255), 1 + uint8((hash>>32&0xFFFF)%255)}
}

// Add notes a value.
func (f *Filter) Add(m Mark) {
	f[m[0]/8] |= 1 << (m[0] % 8)
	f[m[1]/8] |= 1 << (m[1] % 8)
}

// Has is true of every value that was added, and of a few others.
func (f *Filter) Has(m Mark) bool { return f[m[0]/8]>>(m[0]%8)&(f[m[1]/8]>>(m[1]%8))&1 != 0 }

// HasAny reports whether a reader that wants these values may find one. A reader that names none wants all.
func (f *Filter) HasAny(wanted []Mark) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, f.Has)
}

// Crowded reports whether a quarter of the bits are set, so that one stranger in sixteen passes.
func (f *Filter) Crowded() bool {
	set := 0
	for at := 0; at < len(f); at += 8 {
		set += bits.OnesCount64(le.Uint64(f[at:]))
	}
	return set >= len(f)*8/4
}
