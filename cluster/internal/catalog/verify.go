package catalog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	logFile      = "raft.db"
	snapshotFile = datadir.SnapshotFile
	// pageBytes is fixed so that a directory can move between machines and we know where bolt's headers are.
	pageBytes = 4096
)

// contents is everything that a catalog's files hold.
type contents struct {
	stable   map[string][]byte
	logs     []*raft.Log
	snapshot *clusterpb.SnapshotFile // nil if there is none
}

// readContents reads and checks a catalog without writing to it. Missing data is ErrDamaged too.
func readContents(dir string) (*contents, error) {
	found := &contents{snapshot: new(clusterpb.SnapshotFile)}
	if err := datadir.ReadFile(filepath.Join(dir, snapshotFile), found.snapshot); errors.Is(err, fs.ErrNotExist) {
		found.snapshot = nil
	} else if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, logFile)
	// What a failed sync left in the page cache is not the catalog. The checks below name what cannot be opened.
	if file, err := vfs.OS.Open(path, vfs.Reread); err == nil {
		file.Close()
	}
	used, err := checkHeaders(path)
	if err == nil {
		err = found.readBolt(path, used)
	}
	if errors.Is(err, datadir.ErrDamaged) || errors.Is(err, datadir.ErrNewer) {
		return nil, fmt.Errorf("%s is %w", path, err)
	} else if err != nil {
		return nil, err
	}
	needed, _ := binary.Uvarint(found.stable[snapshotKey])
	if len(found.logs) > 0 {
		needed = max(needed, found.logs[0].Index-1)
	}
	if found.snapshot.GetIndex() < needed {
		return nil, fmt.Errorf("%s is %w: its snapshot up to entry %d is missing", dir, datadir.ErrDamaged, needed)
	}
	return found, nil
}

// checkHeaders checks both of bolt's meta pages. If the newer is damaged, bolt falls back on the older
// without a word, and would forget a vote or an entry. Each fits a sector, so a crash does not tear it.
// It returns how many bytes of the file are in use.
//
//	page header 16 | magic, version, page size, flags 16 | root 16 | freelist 8 | pages 8 | txid 8 | FNV-1a 8
func checkHeaders(path string) (used int64, err error) {
	const start, pagesAt, sumAt, end = 16, 56, 72, 80
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("%w: it is missing", datadir.ErrDamaged)
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	for page := range int64(2) {
		var header [end]byte
		if _, err := file.ReadAt(header[:], page*pageBytes); err != nil {
			return 0, fmt.Errorf("%w: header %d: %w", datadir.ErrDamaged, page, err)
		}
		sum := fnv.New64a()
		sum.Write(header[start:sumAt])
		if sum.Sum64() != binary.NativeEndian.Uint64(header[sumAt:]) {
			return 0, fmt.Errorf("%w: header %d has a wrong checksum", datadir.ErrDamaged, page)
		}
		pages := binary.NativeEndian.Uint64(header[pagesAt:])
		if pages > uint64(info.Size())/pageBytes {
			return 0, fmt.Errorf("%w: cut to %d bytes from %d", datadir.ErrDamaged, info.Size(), pages*pageBytes)
		}
		used = max(used, int64(pages)*pageBytes)
	}
	return used, nil
}

func readStart(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, size)
	_, err = file.ReadAt(data, 0)
	return data, err
}

func (c *contents) readBolt(path string, used int64) (err error) {
	// Bolt trusts its pages: on a damaged one it panics or reads outside its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", datadir.ErrDamaged, cause)
		}
	}()
	pages, err := readStart(path, used)
	if err != nil {
		return err
	}
	if err := checkTree(pages); err != nil {
		return fmt.Errorf("%w: %w", datadir.ErrDamaged, err)
	}
	bolt, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{ReadOnly: true}})
	if err != nil {
		return err
	}
	defer bolt.Close()

	record, err := bolt.Get([]byte(stableKey))
	if err != nil {
		return fmt.Errorf("%w: term and vote: %w", datadir.ErrDamaged, err)
	}
	stable := new(clusterpb.StableState)
	if err := datadir.Unseal(record, stable); err != nil {
		return err
	}
	c.stable = stable.Values

	var bounds raft.Log
	if err := readLog(bolt, boundsIndex, &bounds); err != nil || len(bounds.Data) != boundsBytes {
		return fmt.Errorf("%w: the record of the log's extent is unreadable", datadir.ErrDamaged)
	}
	first, last := binary.BigEndian.Uint64(bounds.Data), binary.BigEndian.Uint64(bounds.Data[boundsBytes/2:])
	for index := max(first, 1); index <= last; index++ {
		log := new(raft.Log)
		if err := readLog(bolt, index, log); err != nil {
			return err
		}
		c.logs = append(c.logs, log)
	}
	return nil
}
