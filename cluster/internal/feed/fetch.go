package feed

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// reorderWait lets a packet that was only overtaken arrive before we ask for it.
	reorderWait = 2 * time.Millisecond
	// A fetch gets firstPatience. Each failure doubles that, up to lastPatience, which is enough for
	// a peer to export a large table.
	firstPatience = 50 * time.Millisecond
	lastPatience  = 5 * time.Second
	// failurePause keeps a node that no peer can help from spinning.
	failurePause = 10 * time.Millisecond
)

// catchUp fetches whenever the table stays behind a version that we have heard of.
func (f *Feed) catchUp(ctx context.Context) {
	for {
		behind := f.behind.Next()
		wanted, source := f.lacking()
		if wanted == 0 {
			if !wake.On(ctx, behind) {
				return
			}
			continue
		}
		if !wake.Sleep(ctx, reorderWait, nil) {
			return
		}
		f.reach(ctx, wanted, source)
	}
}

// lacking returns the version to fetch, or 0, and who has it.
func (f *Feed) lacking() (ids.Version, ids.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.floor == 0 || f.wanted <= f.config.Table.Version() {
		return 0, 0
	}
	return f.wanted, f.source
}

// reach asks source, and then other peers, until the table has a version.
func (f *Feed) reach(ctx context.Context, wanted ids.Version, source ids.Node) {
	patience := firstPatience
	for f.config.Table.Version() < wanted && ctx.Err() == nil {
		before, peers := f.config.Table.Version(), f.config.Peers()
		if len(peers) > 0 {
			if !slices.Contains(peers, source) {
				source = peers[rand.IntN(len(peers))]
			}
			f.fetch(ctx, source, patience)
		}
		if f.config.Table.Version() == before {
			f.copyCatalog()
			source, patience = 0, min(2*patience, lastPatience)
			wake.Sleep(ctx, failurePause, nil)
		}
	}
}

// fetch gets one run of changes, or one whole table, from a peer.
func (f *Feed) fetch(ctx context.Context, from ids.Node, patience time.Duration) {
	request := &clusterpb.Fetch{After: uint64(f.config.Table.Version())}
	if request.After == 0 {
		f.mu.Lock()
		request.After, request.Whole = uint64(f.floor-1), true
		f.mu.Unlock()
	}
	var table []byte
	for {
		chunk := f.exchange(ctx, from, request, patience).GetChunk()
		if chunk == nil {
			return // Receive has applied the changes, if any came.
		}
		if chunk.Offset == 0 {
			table = table[:0]
		}
		table = append(table, chunk.Data...)
		if uint64(len(table)) >= chunk.Size {
			f.replace(ids.Version(chunk.Version), table)
			return
		}
		request.Whole, request.ExportVersion, request.Offset = true, chunk.Version, uint64(len(table))
	}
}

// exchange sends a fetch and returns its answer, or nil.
func (f *Feed) exchange(ctx context.Context, from ids.Node, request *clusterpb.Fetch, patience time.Duration) *clusterpb.Packet {
	f.fetchID++
	request.Id = f.fetchID
	packet := f.encode(&clusterpb.Packet{Fetch: request})
	// A datagram cannot block. After a failure we also connect, in case datagrams do not get through.
	_ = f.config.Network.Send(from, packet)
	if patience > firstPatience {
		f.enqueue(func() { _ = f.config.Network.SendReliable(from, packet) })
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		select {
		case answer := <-f.answers:
			if answer.Answers == request.Id {
				return answer
			}
		case <-timer.C:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}
