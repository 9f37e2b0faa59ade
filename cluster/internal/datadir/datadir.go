package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

const (
	identityFile = "identity"
	copyFile     = "identity.copy"
	catalogDir   = "catalog"
	logDir       = "log"
	eventsFile   = "events"

	// maxNameBytes keeps a node's description within memberlist's 512 bytes.
	maxNameBytes = 128
)

// Dir is a locked data directory.
type Dir struct {
	path string
	lock *os.File
	// Repaired is what was wrong with one copy of the identity, if anything.
	Repaired error
	// New says that Open made the identity, so no earlier process has run as this node.
	New bool

	// updating is held across the syncs of an update, for which readers need not wait.
	updating sync.Mutex
	identity atomic.Pointer[clusterpb.Identity]

	reserve reserve
}

// Open creates or checks the directory and locks it. An empty name stands for the stored one, or for
// the host's in a new directory. A directory that is refused is left as it was.
func Open(path, name string) (*Dir, error) {
	if len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, fmt.Errorf("node name %q is not valid: use printable text of at most %d bytes", name, maxNameBytes)
	}
	lock, err := lockDirectory(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path, lock: lock}
	if err := d.begin(name); err != nil {
		lock.Close()
		return nil, err
	}
	return d, nil
}

// lockDirectory locks the directory itself, so there is no lock file to go stale or be deleted.
func lockDirectory(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create data directory %s: %w: choose a writable one with --data", path, err)
	}
	lock, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open data directory %s: %w: check its owner and permissions", path, err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("data directory %s is in use by another process: "+
				"stop that process or give this node its own directory with --data", path)
		}
		return nil, fmt.Errorf("cannot lock data directory %s: %w: put it on a local file system", path, err)
	}
	return lock, nil
}

func (d *Dir) begin(name string) error {
	stored, err := d.load(name)
	if err != nil {
		return err
	}
	d.identity.Store(stored)
	if name != "" && name != stored.Name {
		return fmt.Errorf("data directory %s belongs to node %q, but this is node %q: "+
			"correct --name or point this node at its own directory", d.path, stored.Name, name)
	}
	return d.Update(func(identity *clusterpb.Identity) {
		// The clock keeps the number rising even in a directory restored from a backup.
		identity.Boot = max(identity.Boot+1, uint64(max(0, time.Now().UnixMicro())))
	})
}

func (d *Dir) load(name string) (*clusterpb.Identity, error) {
	first, second := new(clusterpb.Identity), new(clusterpb.Identity)
	firstErr := ReadFile(filepath.Join(d.path, identityFile), first)
	secondErr := ReadFile(filepath.Join(d.path, copyFile), second)
	for _, err := range []error{firstErr, secondErr} {
		if errors.Is(err, ErrNewer) {
			return nil, fmt.Errorf("%w: run that release or a later one; nothing was changed", err)
		}
	}
	switch {
	case firstErr == nil:
		d.Repaired = secondErr
		return first, nil
	case secondErr == nil:
		d.Repaired = firstErr
		return second, nil
	case errors.Is(firstErr, fs.ErrNotExist) && errors.Is(secondErr, fs.ErrNotExist) && !d.holdsData():
		d.New = true
		return d.create(name)
	}
	return nil, fmt.Errorf("data directory %s has no readable identity (%w; %w): restore one of the two files, "+
		"or move the directory away so that the node starts empty and is refilled by its peers", d.path, firstErr, secondErr)
}

// Exists reports whether a node has ever run in a directory.
func Exists(path string) bool {
	return slices.ContainsFunc([]string{identityFile, copyFile}, func(name string) bool {
		_, err := os.Stat(filepath.Join(path, name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

func (d *Dir) holdsData() bool {
	catalog, _ := os.ReadDir(d.CatalogPath())
	log, _ := os.ReadDir(filepath.Join(d.path, logDir))
	return len(catalog)+len(log) > 0
}

func (d *Dir) create(name string) (*clusterpb.Identity, error) {
	if err := SyncDirectory(filepath.Join(d.path, "..")); err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("cannot sync the parent of data directory %s: %w: check the disk", d.path, err)
	}
	host, _ := os.Hostname()
	return &clusterpb.Identity{Node: 1 + rand.Uint64N(math.MaxUint64), Name: cmp.Or(name, host, "trefoil")}, nil
}

// Identity returns the current identity, which the caller must not change.
func (d *Dir) Identity() *clusterpb.Identity { return d.identity.Load() }

// Update changes the identity durably. It takes effect only once both copies are written.
func (d *Dir) Update(change func(*clusterpb.Identity)) error {
	d.updating.Lock()
	defer d.updating.Unlock()
	next := proto.CloneOf(d.Identity())
	change(next)
	for _, file := range []string{identityFile, copyFile} {
		if err := d.WithRoom(func() error { return WriteFile(filepath.Join(d.path, file), next) }); err != nil {
			return fmt.Errorf("cannot write the node's identity: %w: check the disk, its free space and the permissions", err)
		}
	}
	d.identity.Store(next)
	return nil
}

// ChangeCluster makes the node a member of another node's cluster, from its next start. Its catalog is
// then set aside, and fetched anew if the node is given a vote.
func (d *Dir) ChangeCluster(to *clusterpb.NodeMeta) error {
	return d.Update(func(identity *clusterpb.Identity) {
		identity.Cluster, identity.Supersedes, identity.Peers = to.Cluster, to.RecoveredFrom, []*clusterpb.NodeMeta{to}
		identity.CatalogExists, identity.Generation, identity.Founders = false, identity.Boot, nil
		identity.NonVoter, identity.Follows, identity.Format = true, false, 0
	})
}

// RemoveLog deletes the queues' log. It is moved away first, so that a crash leaves all of it or none.
func (d *Dir) RemoveLog() error {
	log := filepath.Join(d.path, logDir)
	if err := errors.Join(os.RemoveAll(log+".old"), Rename(log, log+".old")); err != nil {
		return err
	}
	return os.RemoveAll(log + ".old")
}

// Empty deletes the node's data, and its identity last. Only Close may follow.
func (d *Dir) Empty() error {
	for _, name := range []string{logDir, catalogDir, eventsFile, copyFile, identityFile} {
		if err := errors.Join(os.RemoveAll(filepath.Join(d.path, name)), SyncDirectory(d.path)); err != nil {
			return err
		}
	}
	return nil
}

// Node is the id of the node that the directory belongs to.
func (d *Dir) Node() ids.Node { return ids.Node(d.Identity().Node) }

// CatalogPath is the folder of the catalog's files.
func (d *Dir) CatalogPath() string { return filepath.Join(d.path, catalogDir) }

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }
