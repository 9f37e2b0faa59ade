package feed

import (
	"bytes"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/gossip"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

const (
	// chunkBytes bounds one answer, well under memberlist's 20 MiB.
	chunkBytes = 512 << 10
	// senders is how many connections may be open at once, so that one frozen peer holds up no other.
	senders = 4
	// exportLife is how long an exported table is kept for peers that are reading it.
	exportLife = 30 * time.Second
)

// export is a whole table that peers read in chunks.
type export struct {
	version ids.Version
	data    []byte
}

// Publish sends freshly committed changes straight to every peer.
func (f *Feed) Publish(first ids.Version, changes [][]byte) {
	packet := f.encode(&clusterpb.Packet{First: uint64(first), Changes: changes})
	for _, to := range f.config.Peers() {
		if len(packet) <= gossip.PacketBytes {
			_ = f.config.Network.Send(to, packet) // A loss shows as a missing report.
		} else {
			f.enqueue(func() { _ = f.config.Network.SendReliable(to, packet) })
		}
	}
}

// spread gossips changes that were news to us, or only our version if they do not fit.
func (f *Feed) spread(first ids.Version, changes [][]byte) {
	packet := f.encode(&clusterpb.Packet{First: uint64(first), Changes: changes})
	if len(packet) > gossip.PacketBytes {
		packet = f.Summary()
	}
	f.config.Network.Spread(packet)
}

// Summary is the packet for push/pull: only our version.
func (f *Feed) Summary() []byte { return f.encode(&clusterpb.Packet{}) }

func (f *Feed) encode(packet *clusterpb.Packet) []byte {
	packet.Format, packet.Cluster = uint32(f.config.Table.Format()), f.config.Cluster
	packet.From, packet.Version = uint64(f.config.Self), uint64(f.config.Table.Version())
	data, _ := proto.Marshal(packet) // Only invalid text can fail, and the cluster id is hexadecimal.
	return data
}

// Receive takes a peer's packet. It does not keep data.
func (f *Feed) Receive(data []byte) {
	packet := new(clusterpb.Packet)
	if proto.Unmarshal(data, packet) != nil || packet.Cluster != f.config.Cluster || format.Level(packet.Format) > format.Highest {
		return
	}
	f.Offer(ids.Version(packet.First), packet.Changes)
	f.Want(ids.Version(packet.Version), ids.Node(packet.From))
	if packet.Fetch != nil {
		f.enqueue(func() { _ = f.config.Network.SendReliable(ids.Node(packet.From), f.answer(packet.Fetch)) })
	}
	if packet.Answers != 0 {
		select {
		case f.answers <- packet:
		default:
		}
	}
}

func (f *Feed) enqueue(send func()) {
	select {
	case f.outgoing <- send:
	default:
	}
}

func (f *Feed) send(ctx context.Context) {
	for {
		select {
		case send := <-f.outgoing:
			send()
		case <-ctx.Done():
			return
		}
	}
}

func (f *Feed) answer(fetch *clusterpb.Fetch) []byte {
	packet := &clusterpb.Packet{Answers: fetch.Id, First: fetch.After + 1}
	if after := ids.Version(fetch.After); after < f.config.Table.Version() {
		if !fetch.Whole {
			packet.Changes = f.changesAfter(after)
		}
		if packet.Changes == nil {
			packet.Chunk = f.chunk(fetch)
		}
	}
	return f.encode(packet)
}

// changesAfter returns about a chunk of changes, or nil if the history does not reach back so far.
func (f *Feed) changesAfter(after ids.Version) (changes [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	lacking := f.config.Table.Version() - after
	if lacking > ids.Version(len(f.history)) {
		return nil
	}
	size := 0
	for _, change := range f.history[len(f.history)-int(lacking):] {
		changes = append(changes, change)
		if size += len(change); size >= chunkBytes {
			break
		}
	}
	return changes
}

// chunk continues the export that the peer is reading, or else starts it on another.
func (f *Feed) chunk(fetch *clusterpb.Fetch) *clusterpb.Chunk {
	held, offset := f.export.Load(), fetch.Offset
	if held == nil || uint64(held.version) != fetch.ExportVersion || offset > uint64(len(held.data)) {
		offset = 0
		// Peers share an export that serves them, or each would make the others start again.
		if held == nil || uint64(held.version) <= fetch.After {
			if held = f.exportTable(); held == nil {
				return nil
			}
		}
	}
	size := uint64(len(held.data))
	return &clusterpb.Chunk{
		Version: uint64(held.version), Offset: offset, Size: size, Data: held.data[offset:min(offset+chunkBytes, size)],
	}
}

func (f *Feed) exportTable() *export {
	var buffer bytes.Buffer
	version, err := f.config.Table.Export(&buffer)
	if err != nil {
		f.config.Logger.Error("cannot export the routing table for a peer", "error", err)
		return nil
	}
	f.export.Store(&export{version: version, data: buffer.Bytes()})
	time.AfterFunc(exportLife, func() {
		if held := f.export.Load(); held != nil && held.version == version {
			f.export.CompareAndSwap(held, nil)
		}
	})
	return f.export.Load()
}
