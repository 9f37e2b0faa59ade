package event

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Mesh reaches the other nodes.
type Mesh interface {
	Handle(peer.Topic, peer.Handler)
	Respond(peer.Topic, peer.Responder)
	Watch(func(node ids.Node, up bool))
	Send(ids.Node, peer.Topic, peer.Message) bool
	Call(context.Context, ids.Node, peer.Topic, peer.Message) (peer.Message, error)
	Peers() []ids.Node
}

const (
	// copyTimeout bounds the wait for a slow peer. What it has comes with the next copy.
	copyTimeout = time.Second
	// maxCopied bounds the records in one answer. The caller then asks again.
	maxCopied = 500
)

// listen has a message mean only that its sender has more. Records are always asked for, so each run's
// come in order, and one number says how far a node has got with it.
func (j *Journal) listen() {
	mesh := j.config.Mesh
	mesh.Respond(peer.Events, j.answer)
	mesh.Handle(peer.Events, func(ids.Node, peer.Message) { signal(j.behind) })
	mesh.Watch(func(_ ids.Node, up bool) {
		if up {
			signal(j.behind)
		}
	})
}

func (j *Journal) tellPeers() {
	for _, node := range j.config.Mesh.Peers() {
		j.config.Mesh.Send(node, peer.Events, peer.Message{})
	}
}

func (j *Journal) follow(ctx context.Context) {
	for wake.On(ctx, j.behind) {
		j.copyFromPeers(ctx)
		wake.Sleep(ctx, restBetween, nil)
	}
}

func (j *Journal) copyFromPeers(ctx context.Context) {
	var copies sync.WaitGroup
	for _, node := range j.config.Mesh.Peers() {
		copies.Go(func() {
			for j.copyFrom(ctx, node) {
				continue
			}
		})
	}
	copies.Wait()
}

// copyFrom reports whether the node has more. One of the first release has no list, and refuses.
func (j *Journal) copyFrom(ctx context.Context, node ids.Node) bool {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	j.mu.Lock()
	question := &brokerpb.EventsSeen{Latest: maps.Clone(j.latest)}
	j.mu.Unlock()
	head, _ := proto.Marshal(question) // Numbers always marshal.
	answer, err := j.config.Mesh.Call(ctx, node, peer.Events, peer.Message{Head: head})
	if err != nil {
		return false
	}
	records, _ := decode(answer.Head)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.insert(records) {
		signal(j.unsaved)
	}
	return len(records) == maxCopied
}

func (j *Journal) answer(_ context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	var seen brokerpb.EventsSeen
	if err := proto.Unmarshal(request.Head, &seen); err != nil {
		return peer.Message{}, fmt.Errorf("decode a question about events: %w", err)
	}
	j.mu.Lock()
	records := j.records
	j.mu.Unlock()
	var missing []*Record
	for _, r := range records {
		if r.ID.Number > seen.Latest[r.ID.Run] && len(missing) < maxCopied {
			missing = append(missing, r)
		}
	}
	return peer.Message{Head: encode(missing)}, nil
}
