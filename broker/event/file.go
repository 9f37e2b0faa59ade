package event

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"net/netip"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	fileName    = "events"
	headerBytes = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// encode is for the file and for peers alike.
//
//	| length 4 | CRC-32C 4 | trefoil.broker.v1.Event | ...      (big-endian)
func encode(records []*Record) []byte {
	const usualBytes = 160
	data := make([]byte, 0, usualBytes*len(records))
	for _, r := range records {
		address, _ := r.Actor.Address.MarshalBinary() // It never fails.
		body, _ := proto.Marshal(&brokerpb.Event{     // Bytes always marshal.
			Run: r.ID.Run, Number: r.ID.Number, UnixNs: r.At.UnixNano(), Node: []byte(r.Node), Kind: []byte(r.Kind),
			User: []byte(r.Actor.User), Address: address, Protocol: []byte(r.Actor.Protocol),
			Vhost: []byte(r.VHost), Version: uint64(r.Version), Name: []byte(r.Name), Count: r.Count, Details: r.Details,
		})
		data = binary.BigEndian.AppendUint32(data, uint32(len(body)))
		data = append(binary.BigEndian.AppendUint32(data, crc32.Checksum(body, castagnoli)), body...)
	}
	return data
}

// decode stops at damage. Going on would leave a gap in a run, which no peer would fill.
func decode(data []byte) (records []*Record, whole bool) {
	for len(data) > headerBytes {
		length, sum, rest := int(binary.BigEndian.Uint32(data)), binary.BigEndian.Uint32(data[4:]), data[headerBytes:]
		var m brokerpb.Event
		if length == 0 || length > len(rest) || crc32.Checksum(rest[:length], castagnoli) != sum || proto.Unmarshal(rest[:length], &m) != nil {
			break
		}
		var address netip.AddrPort
		_ = address.UnmarshalBinary(m.Address) // The checksum has vouched for it.
		records, data = append(records, &Record{
			ID: ID{m.Run, m.Number}, At: time.Unix(0, m.UnixNs), Node: string(m.Node), Kind: Kind(m.Kind),
			Actor: Actor{string(m.User), address, string(m.Protocol)},
			VHost: string(m.Vhost), Version: ids.Version(m.Version), Name: string(m.Name), Count: m.Count, Details: m.Details,
		}), rest[length:]
	}
	return records, len(data) == 0
}

// file is the list on disk.
type file struct {
	fs             vfs.FS
	dir            string
	logger         *slog.Logger
	open           vfs.File // nil while there is none
	size           int64
	dirty, failing bool
}

func (f *file) path() string { return filepath.Join(f.dir, fileName) }

func (f *file) read() (records []*Record, whole bool) {
	open, err := f.fs.Open(f.path(), vfs.Existing)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, true
	}
	var data []byte
	if err == nil {
		f.open = open
		data, err = io.ReadAll(io.NewSectionReader(open, 0, math.MaxInt64))
	}
	f.size = int64(len(data))
	if records, whole = decode(data); err != nil || !whole {
		f.logger.Warn("the end of the list of events is unreadable: taking it from the other nodes", "file", f.path(), "error", err)
	}
	return records, whole && err == nil
}

// write adds records, or replaces all with them, and reports whether that worked.
func (f *file) write(records []*Record, replace bool) bool {
	var err error
	if replace {
		err = f.replace(encode(records))
	} else {
		err = f.append(encode(records))
	}
	if err != nil && !f.failing {
		f.logger.Warn("cannot store the list of events: trying again with the next", "error", err)
	}
	f.failing = err != nil
	return err == nil
}

func (f *file) append(data []byte) error {
	if _, err := f.open.WriteAt(data, f.size); err != nil {
		return err
	}
	f.size, f.dirty = f.size+int64(len(data)), true
	return nil
}

// sync only logs a failure. What the file then lacks comes from the peers at the next start.
func (f *file) sync() {
	if f.open != nil && f.dirty {
		if err := f.open.Sync(); err != nil {
			f.logger.Warn("cannot sync the list of events", "error", err)
		}
	}
	f.dirty = false
}

func (f *file) replace(data []byte) error {
	f.close()
	next := f.path() + ".new"
	_ = f.fs.Remove(next) // A crash may have left one.
	open, err := f.fs.Open(next, vfs.Create)
	if err != nil {
		return err
	}
	f.open, f.size = open, 0
	if err := errors.Join(f.append(data), open.Sync()); err != nil {
		return err
	}
	return errors.Join(f.fs.Rename(next, f.path()), f.fs.SyncDir(f.dir))
}

func (f *file) close() {
	if f.open != nil {
		_ = f.open.Close() // All is synced, or known to have failed.
		f.open = nil
	}
}
