package catalog

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

var errOlderCopy = errors.New("the voter's catalog is an older copy")

// voterIndexes keeps a voter whose directory was put back from an older copy from deciding an election, in
// which it would not defend the entries that it has forgotten.
//
// Every entry says how far each voter's log is known to reach. A candidate asks for no vote from one
// whose log is now shorter than that. A leader refills such a voter like any that is behind.
type voterIndexes struct {
	store  *store
	voters func() []raft.ServerID
	logger *slog.Logger
	warned atomic.Bool

	mu    sync.Mutex
	known map[raft.ServerID]uint64
	read  uint64 // the log up to here adds nothing to known
}

// note records that a server has stored a committed index, which it can never rightly lose.
func (v *voterIndexes) note(id raft.ServerID, index uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.raise(id, index)
}

func (v *voterIndexes) raise(id raft.ServerID, index uint64) {
	if v.known == nil {
		v.known = map[raft.ServerID]uint64{}
	}
	v.known[id] = max(v.known[id], index)
}

// all returns what this server has seen of the voters, and what the last leader before it had.
func (v *voterIndexes) all() map[string]uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	first, last := v.store.bounds()
	for index := last; index > v.read && index >= first; index-- {
		var log raft.Log
		var entry clusterpb.Entry
		if v.store.GetLog(index, &log) == nil && log.Type == raft.LogCommand && proto.Unmarshal(log.Data, &entry) == nil {
			for id, held := range entry.Held {
				v.raise(raft.ServerID(id), held)
			}
			break
		}
	}
	v.read = last
	held := map[string]uint64{}
	for _, id := range v.voters() {
		held[string(id)] = v.known[id]
	}
	return held
}

// checkVoter fails for an older copy, unless so many voters are older copies that no majority can do
// without them. The whole cluster has then been restored, and nothing better will come.
func (v *voterIndexes) checkVoter(id raft.ServerID, lastIndex func(raft.ServerID) (uint64, error)) error {
	held := v.all()
	if last, err := lastIndex(id); err != nil || last >= held[string(id)] {
		return err
	}
	older := 0
	for voter, index := range held {
		if last, err := lastIndex(raft.ServerID(voter)); err == nil && last < index {
			older++
		}
	}
	if 2*(len(held)-older) <= len(held) {
		return nil
	}
	if !v.warned.Swap(true) {
		v.logger.Warn("another node's catalog is an older copy, so its vote does not count until it is refilled: start the other nodes",
			"peer", parseServer(raft.ServerAddress(id)).Node)
	}
	return errOlderCopy
}
