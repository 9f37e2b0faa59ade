package raftq

import (
	"context"
	"fmt"
	"iter"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// replicas is the node's replicas, and answers what peers ask of them.
type replicas struct {
	*env
	host   *Host
	peers  *peers
	damage *damage

	placing  sync.Mutex         // held while a replica is added
	clearing map[ids.Queue]bool // streams that have moved away, and get no replica here until their files are gone
	byQueue  sync.Map           // ids.Queue to *replica
}

// dropUnused frees the data of a queue that has no replica here, unless that is from after a version.
func (rs *replicas) dropUnused(id ids.Queue, version ids.Version) {
	rs.placing.Lock()
	defer rs.placing.Unlock()
	if log := rs.log.Group(id); rs.existing(id) == nil && ids.Version(storedMeta(log).GetReplicaEpoch()) <= version {
		_, _ = log.Drop() // A failure is the log's, which stops the node.
		if rs.streams.Has(id) && !rs.clearing[id] {
			rs.clearing[id] = true
			rs.tasks.Go(func() { rs.clear(id) })
		}
	}
}

func (rs *replicas) clear(id ids.Queue) {
	rs.dropChunks(id)
	rs.placing.Lock()
	defer rs.placing.Unlock()
	delete(rs.clearing, id)
	rs.work.add([]ids.Queue{id}, false)
}

func (rs *replicas) all() iter.Seq[*replica] {
	return func(yield func(*replica) bool) {
		rs.byQueue.Range(func(_, r any) bool { return yield(r.(*replica)) })
	}
}

// existing returns nil if the node has no replica of the queue, or has not looked yet.
func (rs *replicas) existing(q ids.Queue) *replica {
	if r, ok := rs.byQueue.Load(q); ok {
		return r.(*replica)
	}
	return nil
}

// leaderOf returns nil unless this node leads the queue.
func (rs *replicas) leaderOf(q ids.Queue) *leader {
	if r := rs.existing(q); r != nil {
		return r.leader()
	}
	return nil
}

func (rs *replicas) answer(from ids.Node, e *queuepb.Envelope, blobs [][]byte) {
	reply, err := rs.serve(from, e, blobs)
	if err != nil {
		reply = &queuepb.Reply{Failure: fmt.Sprintf("%+q", err)}
	}
	if e.Call != 0 {
		rs.peers.send(from, &queuepb.Envelope{Call: e.Call, Body: &queuepb.Envelope_Reply{Reply: reply}})
	}
}

func (rs *replicas) serve(from ids.Node, e *queuepb.Envelope, blobs [][]byte) (*queuepb.Reply, error) {
	r, err := rs.addressed(rs.ctx, e)
	if err != nil {
		return nil, err
	}
	switch body := e.Body.(type) {
	case *queuepb.Envelope_Append:
		return r.serveAppend(from, body.Append, blobs)
	case *queuepb.Envelope_Vote:
		return r.serveVote(from, body.Vote)
	case *queuepb.Envelope_Probe:
		return r.serveProbe()
	case *queuepb.Envelope_Campaign:
		return r.serveCampaign(body.Campaign)
	case *queuepb.Envelope_Sleep:
		return nil, r.serveSleep(from, body.Sleep)
	}
	return nil, errUnknownRequest
}

// respond answers the bulky requests, which have a connection of their own.
func (rs *replicas) respond(ctx context.Context, from ids.Node, request peer.Message) (peer.Message, error) {
	e := new(queuepb.Envelope)
	if err := proto.Unmarshal(request.Head, e); err != nil {
		return peer.Message{}, err
	}
	r, err := rs.addressed(ctx, e)
	if err != nil {
		return peer.Message{}, err
	}
	var reply *queuepb.Reply
	var blobs [][]byte
	switch body := e.Body.(type) {
	case *queuepb.Envelope_Fetch:
		reply, blobs, err = r.serveFetch(body.Fetch)
	case *queuepb.Envelope_ReadStream:
		reply, blobs, err = r.serveRead(ctx, body.ReadStream)
	case *queuepb.Envelope_FetchChunks:
		reply, blobs, err = r.serveChunks(body.FetchChunks)
	case *queuepb.Envelope_Capture:
		reply, blobs, err = r.serveCapture(ctx, from, body.Capture)
	case *queuepb.Envelope_Pin:
		reply = r.servePin(body.Pin)
	case *queuepb.Envelope_Examine:
		reply, err = r.serveExamine(ctx)
	case *queuepb.Envelope_Install:
		reply, err = r.serveInstall(ctx, from, body.Install, request.Blobs)
	default:
		err = errUnknownRequest
	}
	if err != nil {
		return peer.Message{}, err
	}
	return peer.Message{Head: marshal(reply), Blobs: blobs}, nil
}

// addressed returns the replica that a peer means. The peer's table may be a moment ahead of ours.
func (rs *replicas) addressed(ctx context.Context, e *queuepb.Envelope) (*replica, error) {
	q, epoch := ids.Queue(e.Queue), ids.Version(e.ReplicaEpoch)
	r := rs.existing(q)
	if r == nil || r.epoch != epoch {
		rs.changed.AwaitFor(ctx, tableWait, func() bool { return rs.active.Load() && rs.table.Version() >= epoch })
		r = rs.place(q)
	}
	if r == nil || r.epoch != epoch || r.ctx.Err() != nil {
		return nil, errNoReplica
	}
	return r, nil
}

// place returns the node's replica of a queue, making it if the table calls for one that is not suspect.
func (rs *replicas) place(id ids.Queue) *replica {
	rs.placing.Lock()
	defer rs.placing.Unlock()
	if r := rs.existing(id); r != nil || !rs.active.Load() {
		return r
	}
	q := rs.table.QueueByID(id)
	epoch, ok := rs.placed(q)
	if !ok || rs.clearing[id] || rs.damage.suspects(id, epoch) {
		return nil
	}
	r := &replica{host: rs.host, id: id, epoch: epoch, declared: q, volatile: q.Exclusive()}
	r.ctx, r.cancel = context.WithCancel(rs.ctx)
	if r.stoppedAt.Store(rs.now()); q.Behaviour.Settings.Stream {
		r.stream = &streamCopy{files: rs.streams.Of(id), scrubbed: stream.Cursor{Start: stream.At(0)}}
	}
	r.stored.Store(rs.log.Group(id))
	if meta := storedMeta(r.log()); meta.GetReplicaEpoch() == uint64(epoch) {
		r.meta.Store(meta)
	} else if meta == nil && epoch == ids.Version(id) {
		r.meta.Store(foundingMeta(q))
	}
	rs.byQueue.Store(id, r)
	return r
}
