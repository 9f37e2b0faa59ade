package catalog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
	"github.com/trefoil-mq/trefoil/rpc"
)

// replica is a catalog with its own directory and mesh.
type replica struct {
	*Catalog
	t    *testing.T
	dir  *datadir.Dir
	mesh *rpc.Mesh
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// found starts a catalog of so many voters, led by the first.
func found(t *testing.T, count int) (replicas []*replica) {
	var founders []*clusterpb.Founder
	for i := range count {
		dir, err := datadir.Open(t.TempDir(), fmt.Sprint(i))
		check(t, err)
		r := &replica{t: t, dir: dir}
		t.Cleanup(func() {
			r.stop()
			dir.Close()
		})
		replicas, founders = append(replicas, r), append(founders, &clusterpb.Founder{Node: uint64(dir.Node()), Name: fmt.Sprint(i)})
	}
	for _, r := range replicas {
		check(t, r.dir.Update(func(identity *clusterpb.Identity) { identity.Founders = founders }))
		r.start(replicas...)
	}
	replicas[0].lead()
	return replicas
}

func (r *replica) start(peers ...*replica) {
	var err error
	r.mesh, err = rpc.Listen(rpc.Config{Self: r.dir.Node(), Address: "127.0.0.1:0"})
	check(r.t, err)
	r.Catalog, err = Open(Config{
		Dir: r.dir, Network: r.mesh, Table: routing.NewTable(), OnCommit: func(ids.Version, [][]byte) {},
		Logger: slog.New(slog.DiscardHandler), OnFailure: func(err error) { r.t.Error(err) },
	})
	check(r.t, err)
	settings := r.raft.ReloadableConfig()
	settings.TrailingLogs = 2
	check(r.t, r.raft.ReloadConfig(settings))
	r.mesh.SetCluster("test")
	for _, peer := range peers {
		if peer != r && peer.Catalog != nil {
			r.mesh.SetPeer(peer.dir.Node(), peer.mesh.Addr().String())
			peer.mesh.SetPeer(r.dir.Node(), r.mesh.Addr().String())
			eventually(r.t, "the peering is up", func() bool { return r.mesh.Reachable(peer.dir.Node()) && peer.mesh.Reachable(r.dir.Node()) })
		}
	}
}

func (r *replica) stop() {
	if r.Catalog != nil {
		check(r.t, r.Close())
		r.mesh.Close()
		r.Catalog = nil
	}
}

func (r *replica) lead() {
	check(r.t, r.Campaign())
	eventually(r.t, "it leads", r.Leading)
}

func (r *replica) declare(prefix string, count int) {
	for i := range count {
		_, err := r.Commit([]*clusterpb.Proposal{Propose(topology.DeclareQueue{
			VHost: "/", Name: fmt.Sprint(prefix, i), Durable: true, Nodes: []ids.Node{r.dir.Node()},
		})})
		check(r.t, err)
	}
}

func (r *replica) has(queue string) bool { return r.Table().Queue("/", queue) != nil }

func TestVoterBehindTheLogGetsASnapshotAndKeepsIt(t *testing.T) {
	t.Parallel()
	all := found(t, 3)
	leader, away := all[0], all[2]
	leader.declare("early", 3)
	away.stop()
	leader.declare("missed", 2*cachedEntries)
	check(t, leader.raft.Snapshot().Error())

	away.start(all...)
	all[1].stop()
	leader.declare("late", 3) // These need its vote.
	if list, _ := away.files.List(); len(list) == 0 {
		t.Fatal("it caught up without a snapshot")
	}
	leader.stop()
	away.stop()

	away.start()
	all[1].start(all...)
	away.lead()
	away.declare("last", 1)
	if !away.has("early0") || !away.has("missed0") || !away.has("late2") {
		t.Fatal("a queue is missing after the restart")
	}
}

func TestVoterThatMissedAPromotionElectsThePromoted(t *testing.T) {
	t.Parallel()
	all := found(t, 3)
	leader, away, promoted := all[0], all[1], all[2]
	check(t, leader.RemoveServer(promoted.Self()))
	check(t, leader.AddLearner(promoted.Self()))
	leader.declare("early", 1)
	away.stop()
	check(t, leader.Promote(promoted.Self()))
	leader.declare("missed", 1)
	leader.stop()

	away.start(all...)
	promoted.lead()
	promoted.declare("late", 1)
	if !promoted.has("missed0") {
		t.Fatal("a queue is missing after the election")
	}
}

// stoppedWithSnapshot returns the folder of a catalog that has a snapshot and entries beyond it.
func stoppedWithSnapshot(t *testing.T) string {
	r := found(t, 1)[0]
	r.declare("early", 20)
	check(t, r.raft.Snapshot().Error())
	r.declare("late", 100)
	r.stop()
	return r.dir.CatalogPath()
}

func TestMissingSnapshotIsDamage(t *testing.T) {
	t.Parallel()
	path := stoppedWithSnapshot(t)
	check(t, os.Remove(filepath.Join(path, snapshotFile)))
	if _, err := readContents(path); !errors.Is(err, datadir.ErrDamaged) {
		t.Fatalf("got %v", err)
	}
}

func TestPageThatLeadsToItselfIsDamage(t *testing.T) {
	t.Parallel()
	path := stoppedWithSnapshot(t)
	file, err := os.ReadFile(filepath.Join(path, logFile))
	check(t, err)
	for id := range len(file) / pageBytes {
		if page := file[id*pageBytes:]; binary.NativeEndian.Uint16(page[kindAt:]) == branchPage {
			binary.NativeEndian.PutUint64(page[headerBytes+8:], uint64(id))
		}
	}
	check(t, os.WriteFile(filepath.Join(path, logFile), file, 0o600))
	if _, err := readContents(path); !errors.Is(err, datadir.ErrDamaged) || !errors.Is(err, errTangled) {
		t.Fatalf("got %v", err)
	}
}

func TestBranchThatLeadsToAnOldPageIsDamage(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile(filepath.Join(stoppedWithSnapshot(t), logFile))
	check(t, err)
	check(t, checkTree(file))
	order, kind := binary.NativeEndian, func(id uint64) uint16 { return binary.NativeEndian.Uint16(file[id*pageBytes+kindAt:]) }
	tried := 0
	for old := range freePages(file, latestMeta(file)) {
		if kind(old) != leafPage {
			continue
		}
		for id := range uint64(len(file) / pageBytes) {
			if kind(id) == branchPage {
				order.PutUint64(file[id*pageBytes+headerBytes+8:], old)
			}
		}
		if tried++; !errors.Is(checkTree(file), errTangled) {
			t.Errorf("page %d passes for a current one", old)
		}
	}
	if tried == 0 {
		t.Fatal("the file has no old leaf")
	}
}

func TestFlippedBitIsFoundOrChangesNothing(t *testing.T) {
	t.Parallel()
	path := stoppedWithSnapshot(t)
	want, err := readContents(path)
	check(t, err)
	used, err := checkHeaders(filepath.Join(path, logFile))
	check(t, err)
	random, noticed := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 1500 {
		name, offset := logFile, random.Int64N(used)
		switch round % 10 {
		case 0:
			name, offset = snapshotFile, random.Int64N(int64(len(want.snapshot.State)))
		case 1, 2, 3, 4, 5: // Bolt's own structure is at the start of each page.
			offset = offset/pageBytes*pageBytes + random.Int64N(96)
		}
		bit := byte(1) << random.IntN(8)
		flip(t, filepath.Join(path, name), offset, bit)
		got, err := readContents(path)
		if errors.Is(err, datadir.ErrDamaged) {
			noticed++
		} else if err != nil || !reflect.DeepEqual(got.logs, want.logs) || !reflect.DeepEqual(got.stable, want.stable) ||
			!proto.Equal(got.snapshot, want.snapshot) {
			t.Fatalf("bit %#x at %d of %s was not taken for damage: error %v", bit, offset, name, err)
		}
		flip(t, filepath.Join(path, name), offset, bit)
	}
	if noticed <= 150 {
		t.Fatalf("only %d flips were noticed, so none hit the log", noticed)
	}
}

func flip(t *testing.T, path string, offset int64, bit byte) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	defer file.Close()
	var b [1]byte
	_, err = file.ReadAt(b[:], offset)
	check(t, err)
	b[0] ^= bit
	_, err = file.WriteAt(b[:], offset)
	check(t, err)
}

// The leader repeats an append whose answer was lost, and that one follows the snapshot itself.
func TestAppendAfterASnapshotCanBeRepeated(t *testing.T) {
	t.Parallel()
	all := found(t, 3)
	leader, away := all[0], all[2]
	away.stop()
	leader.declare("missed", 2*cachedEntries)
	check(t, leader.raft.Snapshot().Error())
	away.start(all...)
	all[1].stop()
	leader.declare("late", 1)

	list, _ := away.files.List()
	var entry raft.Log
	check(t, leader.files.store.GetLog(list[0].Index+1, &entry))
	var response raft.AppendEntriesResponse
	check(t, leader.transport.NetworkTransport.AppendEntries(away.self.id(), away.self.address(), &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: leader.Term(),
		PrevLogEntry: list[0].Index, PrevLogTerm: list[0].Term, Entries: []*raft.Log{&entry},
	}, &response))
	if !response.Success {
		t.Fatal("the append was refused")
	}
}
