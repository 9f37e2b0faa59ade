package raftq

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// The simulation runs whole clusters of hosts on fake time. This file has their machines and a stub of
// the catalog; sim_network_test.go the peerings, sim_clients_test.go the clients and the promises, and
// sim_faults_test.go what goes wrong. A seed fixes the faults but not the order of goroutines.

const (
	// Both are small, so that a few hundred messages bring snapshots, installs and compaction.
	simSegmentBytes  = 128 << 10
	simSnapshotBytes = 48 << 10
	simCrowd         = 2
	// simPatience bounds every wait, in fake time.
	simPatience = 90 * time.Second
	// simGrace is how long an incarnation outlives its node's contact with the catalog.
	simGrace = 3 * time.Second
)

type world struct {
	t       *testing.T
	began   time.Time
	servers []*server
	ctx     context.Context
	tasks   sync.WaitGroup
	changed wake.Signal // a process, a cut or the catalog
	record  record

	mu      sync.Mutex
	random  *rand.Rand
	log     strings.Builder
	catalog *routing.Table
	changes []topology.Change // the one at i made version i+1
	cuts    map[[2]ids.Node]int
}

// server is a machine, through any number of processes.
type server struct {
	*world
	id      ids.Node
	disk    *crashfs.FS
	running atomic.Pointer[process]
	started bool // at least once

	syncTime atomic.Int64 // the longest
	hung     atomic.Bool
}

// process is a host with all that it needs around it: Cluster and Clock here, Mesh in sim_network_test.go.
type process struct {
	*server
	endpoint
	host   *Host
	table  *routing.Table
	ctx    context.Context
	cancel context.CancelFunc
	own    sync.WaitGroup

	incarnation atomic.Uint64
	leased      atomic.Bool
	watcher     func()
}

// simulate runs a story on a new cluster of so many nodes.
func simulate(t *testing.T, seed uint64, nodes int, level format.Level, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(context.Background())
		w := &world{
			t: t, began: time.Now(), ctx: ctx, random: rand.New(rand.NewPCG(seed, 0)),
			catalog: routing.NewTable(), cuts: map[[2]ids.Node]int{},
		}
		w.record.open(w)
		defer func() {
			for _, s := range w.servers {
				s.kill()
			}
			cancel()
			w.tasks.Wait()
			if t.Failed() {
				t.Logf("seed %d:\n%s", seed, &w.log)
			}
		}()
		w.commit(topology.RaiseFormat{Level: level})
		for range nodes {
			w.addServer().start()
		}
		w.await("the nodes to join", func() bool {
			return !slices.ContainsFunc(w.servers, func(s *server) bool { return !s.running.Load().host.active.Load() })
		})
		story(w)
	})
}

func (w *world) addServer() *server {
	s := &server{world: w, id: ids.Node(len(w.servers) + 1), disk: crashfs.New()}
	s.syncTime.Store(int64(2 * time.Millisecond))
	for _, other := range w.servers {
		w.tasks.Go(func() { w.keepConnected(s, other) })
	}
	w.servers = append(w.servers, s)
	return s
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return fmt.Fprintf(&w.log, "%8.3f %s", time.Since(w.began).Seconds(), line)
}

func (w *world) note(format string, args ...any) { fmt.Fprintf(w, "== "+format+"\n", args...) }

func (w *world) intN(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(1 + w.intN(int(d))) }

func (w *world) await(what string, holds func() bool) {
	w.t.Helper()
	for began, pause := time.Now(), (backoff{}); !holds(); pause.wait(w.ctx, nil) {
		if time.Since(began) > simPatience {
			w.describeReplicas()
			w.t.Fatal("gave up waiting for", what)
		}
	}
}

func (w *world) describeReplicas() {
	for _, p := range w.processes() {
		w.note("node %d: %v; %+v", p.id, p.host.Replicated(), p.host.Reports())
	}
	for q := range w.catalog.Queues() {
		w.note("%s is %d, on %v", q.Name, q.ID, q.Replicas)
	}
}

func (w *world) processes() (running []*process) {
	for _, s := range w.servers {
		if p := s.running.Load(); p != nil {
			running = append(running, p)
		}
	}
	return running
}

// awaitReplicated waits until the cluster can afford to lose any one disk.
func (w *world) awaitReplicated() {
	w.t.Helper()
	w.await("all replicas to be filled", func() bool {
		return !slices.ContainsFunc(w.processes(), func(p *process) bool {
			return p.table.Version() < w.catalog.Version() || len(p.Peers()) < len(w.processes())-1 || p.host.Replicated() != nil
		})
	})
}

func (w *world) commit(change topology.Change) topology.Result {
	result, err := w.tryCommit(change)
	if err != nil {
		panic(err)
	}
	return result
}

func (w *world) tryCommit(change topology.Change) (topology.Result, error) {
	w.mu.Lock()
	result, err := w.catalog.Apply(change)
	if result.Changed {
		w.changes = append(w.changes, change)
	}
	w.mu.Unlock()
	if result.Changed {
		w.note("version %d: %T%+v", result.Version, change, change)
		w.changed.Fire()
	}
	return result, err
}

// declare makes a queue on the nodes at these indexes.
func (w *world) declare(name string, on ...int) ids.Queue {
	change := topology.DeclareQueue{VHost: "/", Name: name, Durable: true}
	for _, i := range on {
		change.Nodes = append(change.Nodes, w.servers[i].id)
	}
	return w.commit(change).Queue
}

func (s *server) start() {
	p := &process{server: s, table: routing.NewTable()}
	p.ctx, p.cancel = context.WithCancel(s.ctx)
	s.disk.BeforeSync(p.awaitDisk)
	var err error
	p.host, err = Open(Config{
		Self: s.id, NewNode: !s.started, FS: s.disk, Dir: "log", Table: p.table, Mesh: p, Clock: p,
		Logger: slog.New(slog.NewTextHandler(s.world, &slog.HandlerOptions{ReplaceAttr: withoutTime})).With("node", int(s.id)),
		OnFailure: func(err error) {
			if p.ctx.Err() == nil {
				s.t.Errorf("node %d failed: %v", s.id, err)
			}
		},
		SegmentBytes: simSegmentBytes, snapshotAfter: simSnapshotBytes, crowd: simCrowd,
	})
	if err != nil {
		s.t.Fatalf("node %d cannot start: %v", s.id, err)
	}
	s.started = true
	s.note("node %d starts", s.id)
	p.host.Start(membership{p})
	s.running.Store(p)
	p.own.Go(p.follow)
	s.changed.Fire()
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}

// end takes the nodes' processes away in one instant, and leaves each disk as after says.
func (w *world) end(how string, after func(*server) *crashfs.FS, servers ...*server) {
	var ended []*process
	for _, s := range servers {
		if p := s.running.Swap(nil); p != nil {
			p.cancel()
			s.disk, ended = after(s), append(ended, p)
			w.note("node %d %s", s.id, how)
		}
	}
	w.changed.Fire()
	for _, p := range ended {
		_ = p.host.Close() // Its disk is gone.
		p.own.Wait()
	}
}

func (s *server) kill() { s.end("is killed", func(s *server) *crashfs.FS { return s.disk.Kill() }, s) }

func (w *world) cutPower(servers ...*server) {
	w.end("loses power", func(s *server) *crashfs.FS { return s.disk.Crash(uint64(w.intN(1 << 30))) }, servers...)
}

// stop is a clean shutdown.
func (s *server) stop() {
	p := s.running.Load()
	ctx, cancel := context.WithTimeout(p.ctx, 2*time.Second)
	defer cancel()
	p.host.HandOver(ctx)
	s.end("stops", func(s *server) *crashfs.FS { return s.disk }, s)
}

func (p *process) awaitDisk() error {
	sleep(p.ctx, p.upTo(time.Duration(p.syncTime.Load())))
	p.changed.Await(p.ctx, func() bool { return !p.hung.Load() })
	return nil
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// follow is the node's side of the catalog: it keeps the table current, and begins incarnations.
func (p *process) follow() {
	for p.ctx.Err() == nil {
		changed := p.changed.Next()
		if !p.inTouch() {
			p.leased.Store(false)
			if !p.changed.AwaitFor(p.ctx, simGrace, p.inTouch) && p.ctx.Err() == nil {
				p.commit(topology.EndIncarnation{Sender: p.Sender()})
				p.changed.Await(p.ctx, p.inTouch)
			}
			continue
		}
		sleep(p.ctx, p.upTo(5*time.Millisecond))
		if p.catchUp(); p.incarnation.Load() == 0 || p.table.Ended(p.Sender()) {
			p.Resign(p.Sender().Incarnation)
			version := p.commit(topology.BeginIncarnation{Node: p.id, Name: fmt.Sprint("node", int(p.id))}).Version
			p.catchUp()
			p.incarnation.Store(uint64(version))
			p.watcher()
		}
		if !p.leased.Swap(true) {
			p.watcher()
		}
		select {
		case <-changed:
		case <-p.ctx.Done():
		}
	}
	last := p.Sender()
	p.tasks.Go(func() {
		sleep(p.world.ctx, simGrace)
		p.commit(topology.EndIncarnation{Sender: last})
	})
}

func (p *process) catchUp() {
	p.mu.Lock()
	changes := p.changes[p.table.Version():]
	p.mu.Unlock()
	for _, change := range changes {
		if _, err := p.table.Apply(change); err != nil {
			panic(err)
		}
	}
	if len(changes) > 0 {
		p.changed.Fire()
	}
}

// inTouch says whether the node reaches the catalog, which here is a node 0 that never fails.
func (p *process) inTouch() bool { return !p.isCut(p.id, 0) }

func (p *process) Sender() ids.Sender {
	return ids.Sender{Node: p.id, Incarnation: ids.Incarnation(p.incarnation.Load())}
}

func (p *process) Leased() bool { return p.leased.Load() }

func (p *process) Resign(incarnation ids.Incarnation) {
	if incarnation != 0 && p.incarnation.CompareAndSwap(uint64(incarnation), 0) {
		p.watcher()
		p.changed.Fire()
	}
}

func (p *process) Submit(ctx context.Context, change topology.Change) (topology.Result, error) {
	if !sleep(ctx, p.upTo(5*time.Millisecond)) || !p.changed.Await(ctx, p.inTouch) || p.ctx.Err() != nil {
		return topology.Result{}, context.Canceled
	}
	result, err := p.tryCommit(change)
	if err == nil && !p.changed.Await(ctx, func() bool { return p.table.Version() >= result.Version }) {
		err = ctx.Err()
	}
	return result, err
}

func (*process) Now() time.Time              { return time.Now() }
func (*process) Correction() time.Duration   { return 0 }
func (*process) Await(context.Context) error { return nil }

// membership is the process as its host's Cluster, whose Watch is not that of its Mesh.
type membership struct{ *process }

func (m membership) Watch(watcher func()) { m.watcher = watcher }
