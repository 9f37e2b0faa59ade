package cluster

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// alter rewrites one of a stopped node's files, or removes it if change returns nil.
func (n *node) alter(file string, change func([]byte) []byte) {
	path := filepath.Join(n.path, file)
	data, err := os.ReadFile(path)
	check(n.t, err)
	if data = change(data); data == nil {
		check(n.t, os.Remove(path))
	} else {
		check(n.t, os.WriteFile(path, data, 0o600))
	}
}

func (n *node) files() map[string]string {
	all := map[string]string{}
	check(n.t, filepath.WalkDir(n.path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all[path] = string(data)
		return err
	}))
	return all
}

// damages each spoil a file that has the word "marker" in it.
var damages = map[string]func([]byte) []byte{
	"flipped":   func(data []byte) []byte { return bytes.ReplaceAll(data, []byte("marker"), []byte("marjer")) },
	"truncated": func(data []byte) []byte { return data[:min(len(data)/2, 9000)] },
	"emptied":   func([]byte) []byte { return []byte{} },
	"missing":   func([]byte) []byte { return nil },
}

func TestDamagedCatalogIsRestoredFromPeers(t *testing.T) {
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			victim, b, c := trio(t)
			victim.must(durable("marker"))
			former := victim.catalog.Self()
			victim.stop()
			victim.alter("catalog/raft.db", damage)

			victim.start().awaitLog("the catalog is damaged")
			awaitVoters(t, victim, b, c)
			equal(t, "node", victim.id(), former.Node)
			equal(t, "its former self votes", slices.Contains(b.seats(), former), false)

			b.stop()
			victim.must(durable("needs its vote"))
			victim.has("marker")
		})
	}
}

func TestVoterThatForgotDoesNotElectAStalePeer(t *testing.T) {
	t.Parallel()
	keeper, forgetful, stale := trio(t)
	stale.stop()
	keeper.must(durable("marker"))
	keeper.kill(forgetful)
	forgetful.alter("catalog/raft.db", damages["missing"])

	forgetful.start()
	stale.start().awaitLog("this node has no lease")
	equal(t, "a lease without the last change", stale.Leased() || forgetful.Leased(), false)

	awaitVoters(t, keeper.start(), forgetful, stale)
	stale.has("marker")
	forgetful.has("marker")
}

func TestLoneNodeRefusesADamagedCatalog(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alone").start()
	n.must(durable("marker"))
	n.stop()
	n.alter("catalog/raft.db", damages["flipped"])
	path := filepath.Join(n.path, "catalog", "raft.db")
	before := n.files()[path]
	refused(t, n.tryStart(), "raft.db is damaged", "backup")
	equal(t, "the file is untouched", n.files()[path] == before, true)
}

func TestOneCopyOfTheIdentityRepairsTheOther(t *testing.T) {
	t.Parallel()
	n := newNode(t, "marker").start()
	n.must(durable("q"))
	id := n.id()
	for name, damage := range damages {
		for _, file := range []string{"identity", "identity.copy"} {
			n.stop()
			n.alter(file, damage)
			awaitLeases(t, n.start())
			equal(t, name+" "+file+" is reported", n.dir.Repaired != nil, true)
			equal(t, "node", n.id(), id)
			n.has("q")
		}
	}
	n.stop()
	n.alter("identity", damages["missing"])
	n.alter("identity.copy", damages["missing"])
	refused(t, n.tryStart(), "no readable identity", "move the directory away")
}

func TestNewerDataIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alone").start()
	n.must(durable("q"))
	n.stop()
	n.alter("identity", func(data []byte) []byte {
		body := data[:len(data)-4]
		binary.BigEndian.PutUint32(body[4:], uint32(format.Highest+1))
		return binary.BigEndian.AppendUint32(body, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
	})
	before := n.files()
	refused(t, n.tryStart(), "newer release", "run that release")
	equal(t, "the files are untouched", n.files(), before)
}

func TestEmptiedNodeReplacesItsFormerSelf(t *testing.T) {
	t.Parallel()
	victim, b, c := trio(t)
	victim.must(durable("q"))
	former := victim.id()
	victim.kill()
	victim.wipe()

	awaitVoters(t, victim.start(), b, c)
	equal(t, "a new id", victim.id() != former, true)
	equal(t, "members", len(victim.table.Members()), 3)
	eventually(t, "the queue is placed on it", func() bool {
		return slices.Equal(holders(b.queue("q")), slices.Sorted(slices.Values([]ids.Node{victim.id(), b.id(), c.id()})))
	})
	b.stop()
	victim.must(durable("needs its vote"))
}

func TestNameOfARunningNodeIsRefused(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	awaitLeases(t, a)
	life := a.Sender()
	newNode(t, "a", a).start().failure("a running node is already named")
	equal(t, "incarnation", a.Sender(), life)
}

func TestRecoverMakesTheSurvivorACluster(t *testing.T) {
	t.Parallel()
	survivor, b, c := trio(t)
	survivor.must(durable("kept"))
	survivor.kill(b, c)
	recovery, err := recoverFrom(t, survivor.path)
	check(t, err)
	equal(t, "removed", recovery.Removed, slices.Sorted(slices.Values([]string{b.name, c.name})))
	equal(t, "kept and waiting", []int{len(recovery.Kept), len(recovery.Waiting)}, []int{1, 0})

	survivor.start().must(durable("new"))
	equal(t, "replicas", holders(survivor.queue("kept")), []ids.Node{survivor.id()})
	b.start().failure("was recovered on node")
	b.stop()
	for _, n := range []*node{b, c} {
		n.wipe()
		n.start()
	}
	awaitVoters(t, survivor, b, c)
	eventually(t, "the queue has three replicas again", func() bool { return len(c.queue("kept").Replicas) == 3 })

	// The recovered files must bear another start.
	survivor.stop()
	awaitVoters(t, survivor.start(), b, c)
	survivor.has("kept", "new")
	equal(t, "generation", survivor.catalog.Self().Generation, 0)
}

func TestRecoverRefusesANodeWithoutACatalog(t *testing.T) {
	t.Parallel()
	a, _, _ := trio(t)
	d := joined(t, "d", a)
	d.stop()
	for path, want := range map[string]string{d.path: "one of its voters", t.TempDir(): "check --data"} {
		_, err := recoverFrom(t, path)
		refused(t, err, want)
	}
}

func TestRecoverKeepsWhatAnotherSurvivorHoldsAndMayBeRepeated(t *testing.T) {
	t.Parallel()
	survivor, b, c := trio(t)
	survivor.must(durable("kept"))
	survivor.must(durable("elsewhere"))
	queue := survivor.queue("elsewhere")
	others := slices.DeleteFunc(slices.Clone(queue.Replicas), func(r topology.Replica) bool { return r.Node == survivor.id() })
	d := joined(t, "d", survivor)
	eventually(t, "it knows that it has no vote", func() bool { return d.dir.Identity().NonVoter })
	eventually(t, "the queue is placed elsewhere", func() bool {
		place := topology.PlaceQueue{ID: queue.ID, Was: survivor.queue("elsewhere").Replicas}
		place.Replicas = append(slices.Clone(others), topology.Replica{Node: d.id()})
		return survivor.must(place).Changed
	})
	seen := survivor.table.Version()
	survivor.kill(b, c, d)

	recovery, err := recoverFrom(t, survivor.path)
	check(t, err)
	equal(t, "the report names it", strings.Contains(recovery.String(), `queue "elsewhere"`), true)
	_, err = recoverFrom(t, survivor.path)
	check(t, err)

	id := survivor.start().must(durable("new")).Queue
	d.start().failure(ErrChangesCluster.Error())
	d.stop()
	awaitLeases(t, d.start())
	d.has("kept", "elsewhere", "new")
	equal(t, "it still holds its replica", slices.Contains(holders(d.queue("elsewhere")), d.id()), true)
	equal(t, "ids are beyond any that the others may have given out", ids.Version(id) > seen+ceilingStep/2, true)
}

func TestRestoreDrillDisturbsNobody(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	drill := newNode(t, a.name, b, c)
	a.stop()
	check(t, os.CopyFS(drill.path, os.DirFS(a.path)))
	awaitLeases(t, a.start(), b, c)
	lives := senders(a, b, c)
	_, err := recoverFrom(t, drill.path)
	check(t, err)

	drill.start().failure("running with a majority")
	a.must(durable("after"))
	equal(t, "failures", len(a.failures)+len(b.failures)+len(c.failures), 0)
	equal(t, "incarnations", senders(a, b, c), lives)
}

// The copy has forgotten a declaration that only it and the leader had.
func TestOlderCopyOfAVoterElectsNobody(t *testing.T) {
	t.Parallel()
	leader, restored, behind := trio(t)
	backup := filepath.Join(t.TempDir(), "backup")
	restored.stop()
	check(t, os.CopyFS(backup, os.DirFS(restored.path)))
	awaitLeases(t, restored.start())
	for i := range 10 {
		behind.must(durable(fmt.Sprint("seen", i)))
	}
	behind.kill()
	leader.must(durable("unseen"))
	leader.kill(restored)
	restored.wipe()
	check(t, os.CopyFS(restored.path, os.DirFS(backup)))

	restored.start()
	behind.start().awaitLog("is an older copy")
	equal(t, "a lease", restored.Leased() || behind.Leased(), false)
	awaitLeases(t, leader.start(), restored, behind)
	behind.has("unseen")
}

func TestClusterRestoredFromCopiesOfDifferentAgesStarts(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	backups := t.TempDir()
	for _, n := range []*node{b, c} {
		n.stop()
		check(t, os.CopyFS(filepath.Join(backups, n.name), os.DirFS(n.path)))
		awaitLeases(t, n.start())
	}
	for i := range 10 {
		a.must(durable(fmt.Sprint("q", i)))
	}
	a.kill(b, c)
	for _, n := range []*node{b, c} {
		n.wipe()
		check(t, os.CopyFS(n.path, os.DirFS(filepath.Join(backups, n.name))))
	}
	awaitLeases(t, a.start(), b.start(), c.start())
	c.has("q9")
}

func recoverFrom(t *testing.T, path string) (Recovery, error) {
	directory, err := OpenDirectory(path, "")
	check(t, err)
	defer directory.Close()
	return Recover(directory)
}
