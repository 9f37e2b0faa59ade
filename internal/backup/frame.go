package backup

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Kind says what a frame holds. The values are stored.
type Kind byte

// The kinds. The first three hold the message of their name in trefoil.backup.v1.
const (
	Header Kind = 1 + iota
	Queue
	Batch
	// Commit makes the sections since the last Commit or Abandon count, and Abandon makes them void.
	Commit
	Abandon
	End
	// Failure is how a node says why its answer stops. No file has one.
	Failure
)

const (
	// BatchBytes is the size at which a batch is closed. Its last message may run beyond it.
	BatchBytes = 4 << 20
	// MaxFrameBytes has room for the largest message that any node takes.
	MaxFrameBytes = 512<<20 + 2*BatchBytes
	headerBytes   = 1 + 4 + 4 + 4
)

// ErrTruncated and ErrDamaged are wrapped by the errors of a Reader.
var (
	ErrTruncated = errors.New("it is cut short")
	ErrDamaged   = errors.New("it is damaged")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Place is where a frame begins, with the checksum of all that came before.
type Place struct {
	Offset int64
	sum    uint32
}

// Writer writes frames. Each CRC-32C continues the one before, so no frame can be lost, repeated or moved.
// The first is checked before the length is trusted.
//
//	| kind 1 | length 4 | CRC of those 4 | CRC of the body 4 | body |
type Writer struct {
	to     io.Writer
	at     Place
	buffer []byte
}

// NewWriter returns a writer of bare frames.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to} }

// Write writes one frame.
func (w *Writer) Write(kind Kind, body []byte) error {
	header := binary.LittleEndian.AppendUint32(append(make([]byte, 0, headerBytes), byte(kind)), uint32(len(body)))
	ofHeader := crc32.Update(w.at.sum, castagnoli, header)
	w.at = Place{w.at.Offset + int64(headerBytes+len(body)), crc32.Update(ofHeader, castagnoli, body)}
	if _, err := w.to.Write(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(header, ofHeader), w.at.sum)); err != nil {
		return err
	}
	_, err := w.to.Write(body)
	return err
}

// Encode writes a frame that holds a message.
func (w *Writer) Encode(kind Kind, m proto.Message) (err error) {
	if w.buffer, err = (proto.MarshalOptions{}).MarshalAppend(w.buffer[:0], m); err != nil {
		return err
	}
	return w.Write(kind, w.buffer)
}

// Written is how many bytes it has taken.
func (w *Writer) Written() int64 { return w.at.Offset }

// Reader reads what a Writer wrote.
type Reader struct {
	from   io.Reader
	at     Place
	buffer []byte
}

// NewReader returns a reader of bare frames.
func NewReader(from io.Reader) *Reader { return &Reader{from: from} }

// Next returns a frame, whose body is good until the next call.
func (r *Reader) Next() (Kind, []byte, error) {
	var header [headerBytes]byte
	if err := r.fill(header[:]); err != nil {
		return 0, nil, err
	}
	length, sum := int(binary.LittleEndian.Uint32(header[1:])), crc32.Update(r.at.sum, castagnoli, header[:5])
	if sum != binary.LittleEndian.Uint32(header[5:]) || length > MaxFrameBytes {
		return 0, nil, r.damaged()
	}
	r.buffer = slices.Grow(r.buffer[:0], length)[:length]
	if err := r.fill(r.buffer); err != nil {
		return 0, nil, err
	}
	if sum = crc32.Update(sum, castagnoli, r.buffer); sum != binary.LittleEndian.Uint32(header[9:]) {
		return 0, nil, r.damaged()
	}
	r.at = Place{r.at.Offset + int64(headerBytes+length), sum}
	return Kind(header[0]), r.buffer, nil
}

func (r *Reader) fill(into []byte) error {
	_, err := io.ReadFull(r.from, into)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w, after byte %d", ErrTruncated, r.at.Offset)
	}
	return err
}

func (r *Reader) damaged() error { return fmt.Errorf("%w, after byte %d", ErrDamaged, r.at.Offset) }

// A file begins with these words and its version.
const (
	signature = "Trefoil backup\n"
	version   = 1
)

// Create begins a file.
func Create(to io.Writer) (*Writer, error) {
	n, err := to.Write(append([]byte(signature), version))
	return &Writer{to: to, at: Place{Offset: int64(n)}}, err
}

func open(from io.Reader) (*Reader, error) {
	r, start := NewReader(from), make([]byte, len(signature)+1)
	switch err := r.fill(start); {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")) || bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		return nil, errors.New("it is compressed: unpack it, or pipe it in and give - as the file")
	case err != nil:
		return nil, err
	case !bytes.HasPrefix(start, []byte(signature)):
		return nil, errors.New("it is not a Trefoil backup, or was copied as text")
	case start[len(signature)] != version:
		return nil, fmt.Errorf("it has version %d, and this release reads up to %d: use a later release", start[len(signature)], version)
	}
	r.at.Offset = int64(len(start))
	return r, nil
}
