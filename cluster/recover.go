package cluster

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// rememberedClusters bounds the former ids that a node gossips. Nodes of older ones are still refused.
const rememberedClusters = 4

// Recovery says what Recover did.
type Recovery struct {
	// Removed names the former members.
	Removed []string
	// Kept are the queues that now have this node's replica as their only one. Each may lack messages
	// that were confirmed without this node, and may repeat some that were acknowledged.
	Kept []*topology.Queue
	// Lost are the queues that had no replica here. They have been deleted.
	Lost []*topology.Queue
}

// String is the report for an operator.
func (r Recovery) String() string {
	var report strings.Builder
	fmt.Fprintf(&report, "This node is now the only member. Removed: %s.\n", cmp.Or(strings.Join(r.Removed, ", "), "none"))
	fmt.Fprintf(&report, "Queues kept: %d. Declarations and messages that had not reached this node are missing, "+
		"and acknowledged messages may be delivered again.\n", len(r.Kept))
	for _, queue := range r.Lost {
		fmt.Fprintf(&report, "Lost, since this node had no replica: queue %q in vhost %q.\n", queue.Name, queue.VHost)
	}
	report.WriteString("Start this node, then start the others with empty data directories and --join.")
	return report.String()
}

// Recover makes a stopped voter the only member of its cluster, after a majority has been lost for good.
// The cluster gets a new id, so former members that return are refused, and stop when they meet this node.
// If it is interrupted, run it again.
func Recover(directory *Directory) (Recovery, error) {
	dir := directory.dir
	if !dir.Identity().CatalogExists {
		return Recovery{}, errors.New("this data directory has no catalog to recover from: check --data")
	}
	offline, err := catalog.OpenOffline(dir)
	if err != nil {
		return Recovery{}, fmt.Errorf("cannot recover from this node: %w: use another survivor or a backup", err)
	}
	if _, ok := offline.Table().Member(dir.Node()); !ok || dir.Identity().Unseated {
		return Recovery{}, errors.New("this node has no current copy of the catalog: recover from a node that was one of its voters")
	}
	recovery, err := keepOnly(offline, dir.Node(), ids.Version(dir.Identity().VersionCeiling))
	if err != nil {
		return Recovery{}, fmt.Errorf("cannot recover the catalog: %w", err)
	}
	id := make([]byte, clusterIDBytes)
	rand.Read(id)
	// The id changes first: a catalog with one voter must never meet the old members.
	err = dir.Update(func(identity *clusterpb.Identity) {
		identity.Supersedes = append(identity.Supersedes, identity.Cluster)
		identity.Supersedes = identity.Supersedes[max(0, len(identity.Supersedes)-rememberedClusters):]
		identity.Cluster, identity.Peers = hex.EncodeToString(id), nil
	})
	if err != nil {
		return Recovery{}, err
	}
	return recovery, offline.Save(catalog.Server{Node: dir.Node(), Generation: dir.Identity().Generation})
}

func keepOnly(offline *catalog.Offline, self ids.Node, ceiling ids.Version) (recovery Recovery, err error) {
	table := offline.Table()
	// The queue log may hold ids and incarnations from versions that this catalog never got. The table
	// counts only real changes, so it is taken past them by real changes that come to nothing.
	for draining := true; table.Version() < ceiling; draining = !draining {
		if err := offline.Apply(topology.SetMemberState{Node: self, Draining: draining}); err != nil {
			return Recovery{}, err
		}
	}
	changes := []topology.Change{topology.SetMemberState{Node: self}}
	for _, queue := range slices.SortedFunc(table.Queues(), func(a, b *topology.Queue) int { return cmp.Compare(a.ID, b.ID) }) {
		i := slices.IndexFunc(queue.Replicas, func(replica topology.Replica) bool { return replica.Node == self })
		switch {
		case queue.Exclusive(): // It ends with its owner's incarnation.
		case i < 0:
			recovery.Lost = append(recovery.Lost, queue)
			changes = append(changes, topology.DeleteQueue{ID: queue.ID})
		default:
			recovery.Kept = append(recovery.Kept, queue)
			changes = append(changes, topology.PlaceQueue{ID: queue.ID, Was: queue.Replicas, Replicas: queue.Replicas[i : i+1]})
		}
	}
	for _, member := range table.Members() {
		if member.ID != self {
			recovery.Removed = append(recovery.Removed, member.Name)
			changes = append(changes, topology.RemoveMember{Node: member.ID})
		}
	}
	slices.Sort(recovery.Removed)
	for _, change := range changes {
		if err := offline.Apply(change); err != nil {
			return Recovery{}, err
		}
	}
	for i, queue := range recovery.Kept {
		recovery.Kept[i] = table.QueueByID(queue.ID)
	}
	return recovery, nil
}
