package event

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Journal is this node's copy of the cluster's list of events. It is safe for concurrent use.
type Journal struct {
	config  Config
	run     uint64
	unsaved chan struct{} // holds a token while the file lacks something
	behind  chan struct{} // and this while a peer may have more
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	mu      sync.Mutex
	records []*Record         // by arrival, so those of one run by number
	latest  map[uint64]uint64 // the highest number seen of each run
	saved   int               // how many of records the file has, or -1 if it must be written anew
}

// Config is what a Journal works with.
type Config struct {
	Node   string // its name
	FS     vfs.FS
	Dir    string
	Mesh   Mesh
	Logger *slog.Logger
	// Now is the cluster's date, and Version that of the routing table.
	Now     func() time.Time
	Version func() ids.Version
}

// Record is an event in the list. It never changes.
type Record struct {
	ID    ID
	At    time.Time
	Node  string
	Kind  Kind
	Actor Actor
	VHost string
	// Version tells the vhost from a later one of its name.
	Version ids.Version
	Name    string
	Count   uint64
	Details []byte // encoded fields
}

// ID is unique in the cluster. A run is one process's use of a journal, and numbers its events from 1.
type ID struct{ Run, Number uint64 }

func (id ID) String() string { return fmt.Sprintf("%016x-%d", id.Run, id.Number) }

const (
	// MaxRecords bounds the list. When it is reached, trimmedRecords are kept: see trim.
	MaxRecords     = 10_000
	trimmedRecords = 9_000
	// maxDetailBytes bounds one record's details. The largest are left out until the rest fit.
	maxDetailBytes = 1 << 10
	// restBetween spaces out writes and copies, so that a storm of events costs a few of each in a second.
	restBetween = 250 * time.Millisecond
	// syncEvery is how often the file is synced during a storm. Its disk is the one that confirms wait for.
	syncEvery = 5 * time.Second
)

// Open reads the stored list, and from then on keeps it and trades it with the peers. A file that cannot
// be read or written is logged, and stops nothing.
func Open(config Config) *Journal {
	j := &Journal{config: config, run: rand.Uint64(), latest: map[uint64]uint64{}, unsaved: make(chan struct{}, 1), behind: make(chan struct{}, 1)}
	f := &file{fs: config.FS, dir: config.Dir, logger: config.Logger}
	stored, whole := f.read()
	if j.insert(stored); whole && j.saved == 0 {
		j.saved = len(j.records)
	} else {
		j.saved = -1
	}
	ctx, cancel := context.WithCancel(context.Background())
	j.cancel = cancel
	j.listen()
	j.tasks.Go(func() { j.keep(ctx, f) })
	j.tasks.Go(func() { j.follow(ctx) })
	return j
}

// Close stores what is left.
func (j *Journal) Close() {
	j.cancel()
	j.tasks.Wait()
}

// Add records an event of this node. It waits for neither disk nor network.
func (j *Journal) Add(e Event) {
	r := &Record{
		At: j.config.Now(), Node: j.config.Node, Kind: e.Kind, Actor: e.Actor, VHost: e.VHost, Version: j.config.Version(),
		Name: e.Name, Count: e.Count, Details: fit(e.Details),
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	r.ID = ID{j.run, j.latest[j.run] + 1}
	j.insert([]*Record{r})
	signal(j.unsaved)
}

func fit(details amqp.Table) []byte {
	fields := amqp.SetFields(nil, details)
	for len(fields) > maxDetailBytes {
		shortest := fields
		for name := range details {
			if without := amqp.SetFields(fields, nil, name); len(without) < len(shortest) {
				shortest = without
			}
		}
		fields = slices.Clone(shortest)
	}
	return fields
}

// insert skips the records that have been here before, and reports whether any was new.
func (j *Journal) insert(records []*Record) (grew bool) {
	for _, r := range records {
		if r.ID.Number > j.latest[r.ID.Run] {
			j.latest[r.ID.Run], j.records, grew = r.ID.Number, append(j.records, r), true
		}
		if len(j.records) > MaxRecords {
			j.records, j.saved = trim(j.records), -1
		}
	}
	return grew
}

// trim drops the oldest records of the most numerous kinds and vhosts, so that a flood of one sort, which
// even a stranger can cause with failed logins, pushes out nothing else.
func trim(records []*Record) []*Record {
	type sort struct {
		kind  Kind
		vhost string
	}
	newest := byTime(slices.Clone(records))
	slices.Reverse(newest)
	seen, rank := map[sort]int{}, make(map[*Record]int, len(records))
	for _, r := range newest {
		rank[r] = seen[sort{r.Kind, r.VHost}]
		seen[sort{r.Kind, r.VHost}]++
	}
	slices.SortStableFunc(newest, func(a, b *Record) int { return cmp.Compare(rank[a], rank[b]) })
	for _, r := range newest[trimmedRecords:] {
		delete(rank, r)
	}
	return slices.DeleteFunc(slices.Clone(records), func(r *Record) bool { _, kept := rank[r]; return !kept })
}

func byTime(records []*Record) []*Record {
	slices.SortStableFunc(records, func(a, b *Record) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Version, b.Version), cmp.Compare(a.ID.Run, b.ID.Run))
	})
	return records
}

// List returns the wanted events, oldest first. It has all that the nodes which answer had at the call.
func (j *Journal) List(ctx context.Context, wanted func(*Record) bool) []*Record {
	j.copyFromPeers(ctx)
	j.mu.Lock()
	records := slices.Clone(j.records)
	j.mu.Unlock()
	return byTime(slices.DeleteFunc(records, func(r *Record) bool { return !wanted(r) }))
}

// keep alone touches the file.
func (j *Journal) keep(ctx context.Context, f *file) {
	defer f.close()
	for synced := time.Now(); wake.On(ctx, j.unsaved); {
		j.save(f)
		if wake.Sleep(ctx, restBetween, nil); len(j.unsaved) == 0 || time.Since(synced) > syncEvery {
			f.sync()
			synced = time.Now()
		}
	}
	j.save(f)
	f.sync()
}

func (j *Journal) save(f *file) {
	j.mu.Lock()
	records, saved := j.records, j.saved
	j.saved = len(records)
	j.mu.Unlock()
	fresh := records[max(saved, 0):]
	if len(fresh) == 0 {
		return
	}
	if slices.ContainsFunc(fresh, func(r *Record) bool { return r.ID.Run == j.run }) {
		j.tellPeers()
	}
	if !f.write(fresh, saved <= 0) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.saved = -1
	}
}

func signal(token chan<- struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}
