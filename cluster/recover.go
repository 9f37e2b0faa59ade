package cluster

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// rememberedClusters bounds the former ids that a node gossips. Nodes of older ones are still refused.
const rememberedClusters = 4

// recoveryUser stands in the ledger for whoever ran the recovery.
const recoveryUser = "trefoil recover"

// Recovery says what Recover did.
type Recovery struct {
	// Removed names the voters that must be lost, and Awaited all other members.
	Removed, Awaited []string
	// Voters are those of Awaited that had a vote.
	Voters []string
	// Kept are the queues that go on from this node's replica, since no other can be left. Each may lack
	// messages that were confirmed without this node, and may repeat some that were acknowledged.
	Kept []*topology.Queue
	// Waiting are the queues that have a replica on an awaited member, or none left.
	Waiting []*topology.Queue
}

// String is the report for an operator.
func (r Recovery) String() string {
	var report strings.Builder
	fmt.Fprintf(&report, "This node is now the only voter. Removed: %s.\n", cmp.Or(strings.Join(r.Removed, ", "), "none"))
	fmt.Fprintf(&report, "Queues kept: %d. Declarations and messages that had not reached this node are missing, "+
		"and acknowledged messages may be delivered again.\n", len(r.Kept))
	for _, queue := range r.Waiting {
		fmt.Fprintf(&report, "Waits for its other replicas, or for `trefoil accept-loss`: queue %q in vhost %q.\n", queue.Name, queue.VHost)
	}
	report.WriteString("Start this node, then start the lost ones with empty data directories and --join.")
	if len(r.Awaited) > 0 {
		fmt.Fprintf(&report, "\nStart these with their data, and `trefoil remove --force` any that is lost too: %s.", strings.Join(r.Awaited, ", "))
	}
	if len(r.Voters) > 0 {
		fmt.Fprintf(&report, "\nFirst run `trefoil recover --follow` on each of these that has survived: %s.", strings.Join(r.Voters, ", "))
	}
	return report.String()
}

// votersMaySurvive reports whether two of so many voters can be left without being a majority.
func votersMaySurvive(voters int) bool { return voters > 3 }

// Follow lets a stopped voter change to the cluster that another survivor has recovered, when it meets that.
func Follow(directory *Directory) error {
	if !directory.dir.Identity().CatalogExists {
		return errors.New("this data directory has no catalog to give up: check --data")
	}
	return directory.dir.Update(func(identity *clusterpb.Identity) { identity.Follows = true })
}

// Recover makes a stopped voter the only one of its cluster, after a majority has been lost for good.
// The cluster gets a new id, so those are refused if they return. Members without a vote change to it.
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
	if _, ok := offline.Table().Member(dir.Node()); !ok || dir.Identity().NonVoter {
		return Recovery{}, errors.New("this node has no current copy of the catalog: recover from a node that was one of its voters")
	}
	recovery, err := abandonVoters(offline, dir.Node(), ids.Version(dir.Identity().VersionCeiling))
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

func abandonVoters(offline *catalog.Offline, self ids.Node, ceiling ids.Version) (recovery Recovery, err error) {
	table := offline.Table()
	// The queue log may hold ids and incarnations from versions that this catalog never got. The table
	// counts only real changes, so it is taken past them by real changes that come to nothing.
	for draining := true; table.Version() < ceiling; draining = !draining {
		if err := offline.Apply(topology.SetMemberState{Node: self, Draining: draining}); err != nil {
			return Recovery{}, err
		}
	}
	// No node of an earlier release reads this catalog again.
	changes := []topology.Change{topology.SetMemberState{Node: self}, topology.RaiseFormat{Level: format.Highest}}
	awaited := map[ids.Node]bool{}
	for _, member := range table.Members() {
		switch voted := slices.Contains(offline.Voters(), member.ID); {
		case member.ID == self:
		case voted && !votersMaySurvive(len(offline.Voters())):
			recovery.Removed = append(recovery.Removed, member.Name)
			changes = append(changes, topology.RemoveMember{Node: member.ID})
		default:
			recovery.Awaited, awaited[member.ID] = append(recovery.Awaited, member.Name), true
			if voted {
				recovery.Voters = append(recovery.Voters, member.Name)
			}
		}
	}
	slices.Sort(recovery.Removed)
	slices.Sort(recovery.Awaited)
	slices.Sort(recovery.Voters)
	for _, queue := range slices.SortedFunc(table.Queues(), func(a, b *topology.Queue) int { return cmp.Compare(a.ID, b.ID) }) {
		here := slices.ContainsFunc(queue.Replicas, func(r topology.Replica) bool { return r.Node == self })
		switch {
		case queue.Exclusive(): // It ends with its owner's incarnation.
		case !here || slices.ContainsFunc(queue.Replicas, func(r topology.Replica) bool { return awaited[r.Node] }):
			recovery.Waiting = append(recovery.Waiting, queue)
		default:
			recovery.Kept = append(recovery.Kept, queue)
			if len(queue.Replicas) > 1 {
				changes = append(changes, topology.RestartQueue{
					ID: queue.ID, Was: queue.Replicas, Nodes: []ids.Node{self}, Origin: topology.Origin{Node: self},
					Loss: topology.Acceptance{User: recoveryUser, UnixMs: time.Now().UnixMilli()},
				})
			}
		}
	}
	for _, change := range changes {
		if err := offline.Apply(change); err != nil {
			return Recovery{}, err
		}
	}
	return recovery, nil
}
