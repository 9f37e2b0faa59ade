package segments

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sort"
	"syscall"

	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// Read returns the intact chunks from a position on, in buffer if that is large enough. It stops with the one
// that reaches most bytes, or before one that is damaged or missing, so it may return none.
func (f *Files) Read(segment stream.Segment, position int64, most int, buffer []byte) (stream.Run, error) {
	file, err := f.open(segment, chunksSuffix)
	if file == nil {
		return buffer[:0], err
	}
	defer file.Close()
	left := int(segment.Size - position)
	b, err := readMore(file, position, buffer[:0], min(most+stream.HeaderSize, left))
	end := 0
	for end < min(most, len(b)) {
		_, size := stream.Header(b[end:], position+int64(end))
		if size == 0 || size > left-end {
			break
		}
		end += size
	}
	if end > len(b) && err == nil {
		b, err = readMore(file, position, b, end)
	}
	return stream.Check(b[:min(end, len(b))], position), err
}

// readMore extends b, which was read from a position, towards a length. What the disk cannot give counts as missing.
func readMore(file vfs.File, position int64, b []byte, length int) ([]byte, error) {
	b = slices.Grow(b, length-len(b))
	n, err := file.ReadAt(b[len(b):length], position+int64(len(b)))
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO) {
		err = nil
	}
	return b[:len(b)+n], err
}

// open returns nil for a file that is missing.
func (f *Files) open(segment stream.Segment, suffix string) (vfs.File, error) {
	file, err := f.store.fs.Open(f.store.path(f.id, segment.First, suffix), vfs.Existing)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return file, err
}

// Seek returns the position of a chunk that is at a start, or shortly before it. Where the index
// cannot be used, that is an earlier one.
func (f *Files) Seek(segment stream.Segment, start stream.Start) (position int64) {
	if start.Reached(segment.First+1, segment.Began) {
		return 0
	}
	chunks, _ := f.open(segment, chunksSuffix)
	if chunks == nil {
		return 0
	}
	defer chunks.Close()
	index, _ := f.open(segment, indexSuffix)
	if index == nil {
		return 0
	}
	defer index.Close()
	var entry [indexEntrySize]byte
	var header [stream.HeaderSize]byte
	sort.Search(int((segment.Size+slotBytes-1)/slotBytes), func(slot int) bool {
		n, _ := index.ReadAt(entry[:], int64(slot)*indexEntrySize)
		at := int64(binary.LittleEndian.Uint64(entry[:]))
		if n < len(entry) || at < 0 || at >= segment.Size {
			return true
		}
		n, _ = chunks.ReadAt(header[:], at)
		c, size := stream.Header(header[:n], at)
		if size == 0 || start.Reached(c.End(), c.Time) {
			return true
		}
		position = max(position, at)
		return false
	})
	return position
}

// Resume returns where the next chunk begins after a damaged one, or the segment's size if it finds none.
func (f *Files) Resume(segment stream.Segment, damaged int64) int64 {
	file, _ := f.open(segment, chunksSuffix)
	if file == nil {
		return segment.Size
	}
	defer file.Close()
	var b []byte
	for position := damaged; position < segment.Size; position += slotBytes {
		b, _ = readMore(file, position, b[:0], int(min(slotBytes+int64(stream.HeaderSize), segment.Size-position)))
		for i := range min(len(b), slotBytes) {
			switch _, size := stream.Header(b[i:], position+int64(i)); {
			case size > 0 && position+int64(i) == damaged: // Its data is not searched, since a message may hold anything.
				return min(damaged+int64(size), segment.Size)
			case size > 0:
				return position + int64(i)
			}
		}
	}
	return segment.Size
}
