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
func (h *voterIndexes) note(id raft.ServerID, index uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.raise(id, index)
}

func (h *voterIndexes) raise(id raft.ServerID, index uint64) {
	if h.known == nil {
		h.known = map[raft.ServerID]uint64{}
	}
	h.known[id] = max(h.known[id], index)
}

// all returns what this server has seen of the voters, and what the last leader before it had.
func (h *voterIndexes) all() map[string]uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, last := h.store.bounds()
	for index := last; index > h.read && index >= first; index-- {
		var log raft.Log
		var entry clusterpb.Entry
		if h.store.GetLog(index, &log) == nil && log.Type == raft.LogCommand && proto.Unmarshal(log.Data, &entry) == nil {
			for id, held := range entry.Held {
				h.raise(raft.ServerID(id), held)
			}
			break
		}
	}
	h.read = last
	held := map[string]uint64{}
	for _, id := range h.voters() {
		held[string(id)] = h.known[id]
	}
	return held
}

// checkVoter fails for an older copy, unless so many voters are older copies that no majority can do
// without them. The whole cluster has then been restored, and nothing better will come.
func (h *voterIndexes) checkVoter(id raft.ServerID, lastIndex func(raft.ServerID) (uint64, error)) error {
	held := h.all()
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
	if !h.warned.Swap(true) {
		h.logger.Warn("another node's catalog is an older copy, so its vote does not count until it is refilled: start the other nodes",
			"peer", parseServer(raft.ServerAddress(id)).Node)
	}
	return errOlderCopy
}
