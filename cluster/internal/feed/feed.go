package feed

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

const (
	// historyChanges and historyBytes bound the changes kept for peers. One further behind gets the whole table.
	historyChanges = 4096
	historyBytes   = 4 << 20
	// maxEarly bounds the changes held behind a gap. Beyond it they are dropped and fetched later.
	maxEarly = 1024
	// queuedPackets bounds the work for the senders. A dropped packet is made up for by a fetch.
	queuedPackets = 64
)

// Network is the part of gossip that carries packets.
type Network interface {
	Send(to ids.Node, packet []byte) error
	SendReliable(to ids.Node, packet []byte) error
	Spread(packet []byte)
}

// Config is what New needs.
type Config struct {
	Self    ids.Node
	Cluster string
	Table   *routing.Table
	// Catalog is the table of this node's own catalog, which only voters keep current.
	Catalog *routing.Table
	Network Network
	// Peers lists the nodes that can be reached now.
	Peers func() []ids.Node
	// Reserve is called before the table moves to a version.
	Reserve   func(ids.Version) error
	Logger    *slog.Logger
	OnFailure func(error)
}

// Feed is the only writer of a live table.
type Feed struct {
	config   Config
	advanced wake.Signal
	behind   wake.Signal
	answers  chan *clusterpb.Packet
	outgoing chan func()
	fetchID  uint64 // only the catch-up goroutine touches it
	export   atomic.Pointer[export]

	mu          sync.Mutex
	floor       ids.Version // the table may leave version 0 only for this one or later; 0 until Seed
	wanted      ids.Version // the highest version heard of
	source      ids.Node    // who has it
	early       map[ids.Version][]byte
	history     [][]byte // the last changes, up to the table's version
	historySize int
}

// New returns a feed that does nothing in the background until Run.
func New(config Config) *Feed {
	return &Feed{
		config:   config,
		answers:  make(chan *clusterpb.Packet, queuedPackets),
		outgoing: make(chan func(), queuedPackets),
		early:    map[ids.Version][]byte{},
	}
}

// Run fetches what is missing and serves peers until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	for range senders {
		// Memberlist cannot cancel a send, so Run does not wait for these: its timeout ends them.
		go f.send(ctx)
	}
	f.catchUp(ctx)
}

// Seed says that the catalog is at version or beyond, as its leader has just confirmed.
func (f *Feed) Seed(version ids.Version, source ids.Node) {
	f.mu.Lock()
	if f.floor == 0 {
		f.floor = version
	}
	f.mu.Unlock()
	if f.config.Table.Version() < version && f.config.Catalog.Version() >= version {
		f.copyCatalog()
	}
	f.Want(version, source)
}

// Want says that source has a version, which is fetched unless it arrives by itself.
func (f *Feed) Want(version ids.Version, source ids.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if version >= f.wanted {
		f.wanted, f.source = version, source
	}
	if f.wanted > f.config.Table.Version() {
		f.behind.Fire()
	}
}

// Advanced returns a channel that is closed when the table's version next rises.
func (f *Feed) Advanced() <-chan struct{} { return f.advanced.Next() }

// Await waits until the table has a version.
func (f *Feed) Await(ctx context.Context, version ids.Version) error {
	for {
		advanced := f.Advanced()
		if f.config.Table.Version() >= version {
			return nil
		}
		if !wake.On(ctx, advanced) {
			return ctx.Err()
		}
	}
}

// Offer takes consecutive committed changes, of which the first makes version first.
func (f *Feed) Offer(first ids.Version, changes [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.config.Table.Version()
	for i, change := range changes {
		if version := first + ids.Version(i); version > f.config.Table.Version() {
			if len(f.early) == maxEarly {
				clear(f.early)
			}
			f.early[version] = change
			f.applyEarly()
		}
	}
	if f.config.Table.Version() > before {
		f.advanced.Fire()
		f.spread(first, changes)
	}
}

// applyEarly applies the held changes that are next in line.
func (f *Feed) applyEarly() {
	for f.config.Table.Version() > 0 {
		next := f.config.Table.Version() + 1
		change, ok := f.early[next]
		if !ok {
			return
		}
		delete(f.early, next)
		if err := f.apply(next, change); err != nil {
			f.config.OnFailure(err)
			return
		}
		f.remember(change)
	}
}

func (f *Feed) apply(version ids.Version, encoded []byte) error {
	if err := f.config.Reserve(version); err != nil {
		return err
	}
	change, err := topology.UnmarshalChange(encoded)
	if err == nil {
		_, err = f.config.Table.Apply(change)
	}
	if err == nil && f.config.Table.Version() != version {
		err = fmt.Errorf("the table stayed at version %d", f.config.Table.Version())
	}
	if err != nil {
		return fmt.Errorf("cannot apply change %d of the routing table: %w: run the same release as the other nodes", version, err)
	}
	return nil
}

func (f *Feed) remember(change []byte) {
	f.history = append(f.history, change)
	f.historySize += len(change)
	for len(f.history) > historyChanges || f.historySize > historyBytes {
		f.historySize -= len(f.history[0])
		f.history[0] = nil
		f.history = f.history[1:]
	}
}

// copyCatalog replaces the table with that of the node's own catalog, if that is newer.
func (f *Feed) copyCatalog() {
	if f.config.Catalog.Version() <= f.config.Table.Version() {
		return
	}
	var buffer bytes.Buffer
	version, err := f.config.Catalog.Export(&buffer)
	if err != nil {
		f.config.OnFailure(fmt.Errorf("cannot export the catalog's table: %w", err))
		return
	}
	f.replace(version, buffer.Bytes())
}

// replace installs a whole table, unless it is too old.
func (f *Feed) replace(version ids.Version, table []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.floor == 0 || version < f.floor || version <= f.config.Table.Version() {
		return
	}
	err := f.config.Reserve(version)
	if err == nil {
		err = f.config.Table.Import(bytes.NewReader(table))
	}
	if err != nil {
		f.config.OnFailure(fmt.Errorf("cannot load version %d of the routing table: %w", version, err))
		return
	}
	f.history, f.historySize = nil, 0
	for held := range f.early {
		if held <= version {
			delete(f.early, held)
		}
	}
	f.applyEarly()
	f.advanced.Fire()
}
