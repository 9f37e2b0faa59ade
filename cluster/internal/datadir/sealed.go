package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	magic       = "TRFC"
	headerBytes = 8
	sumBytes    = 4
)

var (
	// ErrDamaged marks data that is not what was written.
	ErrDamaged = errors.New("damaged")
	// ErrNewer marks sound data that this release must leave alone.
	ErrNewer = errors.New("written by a newer release")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Seal wraps a message. The envelope is the same in every format, so that a newer file is never
// taken for a damaged one. A message that names a format level is sealed at it; the others have not
// changed since the first.
//
//	"TRFC" | format u32 | protobuf message | CRC-32C of all before, u32      (big-endian)
func Seal(message proto.Message) ([]byte, error) {
	level := format.First
	if levelled, ok := message.(interface{ GetFormat() uint32 }); ok {
		level = format.Of(levelled.GetFormat())
	}
	data := binary.BigEndian.AppendUint32([]byte(magic), uint32(level))
	data, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(data, message)
	if err != nil {
		return nil, err
	}
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)), nil
}

// Unseal reverses Seal. Its errors are ErrDamaged or ErrNewer.
func Unseal(data []byte, into proto.Message) error {
	if len(data) < headerBytes+sumBytes {
		return fmt.Errorf("%w: only %d bytes long", ErrDamaged, len(data))
	}
	body, sum := data[:len(data)-sumBytes], data[len(data)-sumBytes:]
	if string(body[:len(magic)]) != magic || crc32.Checksum(body, castagnoli) != binary.BigEndian.Uint32(sum) {
		return fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	if level := format.Level(binary.BigEndian.Uint32(body[len(magic):])); level > format.Highest {
		return fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewer, level, format.Highest)
	}
	if err := proto.Unmarshal(body[headerBytes:], into); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

// ReadFile reads a file that WriteFile wrote.
func ReadFile(path string, into proto.Message) error {
	file, err := vfs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	if err := Unseal(data, into); err != nil {
		return fmt.Errorf("%s is %w", path, err)
	}
	return nil
}

// WriteFile replaces a file with a sealed message, durably and atomically.
func WriteFile(path string, message proto.Message) error {
	data, err := Seal(message)
	if err != nil {
		return err
	}
	file, err := vfs.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name()) // On a full disk it holds the last free space.
		return err
	}
	return Rename(file.Name(), path)
}

// Rename renames within one directory, durably.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDirectory(filepath.Dir(to))
}

// SyncDirectory makes the names in a directory durable.
func SyncDirectory(path string) error {
	directory, err := vfs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}
