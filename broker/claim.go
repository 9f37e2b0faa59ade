package broker

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// claims knows which of this node's connections has each client id.
type claims struct {
	turns chan struct{} // holds a token for each claim under way

	mu      sync.Mutex
	holders map[claimKey]*claim
}

type claimKey struct{ vhost, name string }

type claim struct {
	conn     *Conn
	released chan struct{}
}

// parallelClaims leaves a node time for its lease when all its clients come back at once. More wait in turn.
const parallelClaims = 64

// ErrTakenOver ends a connection whose client id another has claimed.
var ErrTakenOver = errs.New(errs.Disconnected, "another connection has taken over the client id")

// Claim makes the connection the only one in its vhost that has its client id. It ends any other, on any node,
// and waits until that one's front has called release. If two claim at once, both may be ended.
//
// With certain it also waits for a silent node to answer or be given up, since a connection there may still act.
// The caller must call release after Close, also after an error.
func (c *Conn) Claim(ctx context.Context, certain bool) (release func(), _ error) {
	b, key, own := c.broker, claimKey{c.vhost, c.info.ClientID}, &claim{c, make(chan struct{})}
	select {
	case b.claims.turns <- struct{}{}:
	case <-ctx.Done():
		return func() {}, errs.New(errs.Overloaded, "too many clients are connecting at once")
	}
	// One that has to wait lets others go first.
	pass := sync.OnceFunc(func() { <-b.claims.turns })
	defer pass()
	defer time.AfterFunc(probeTimeout, pass).Stop()
	earlier := b.claims.swap(key, own)
	head, _ := proto.Marshal(&brokerpb.Claim{Vhost: []byte(key.vhost), Name: []byte(key.name)}) // Bytes always marshal.
	var asking errgroup.Group
	for _, m := range b.table.Members() {
		if holder := (ids.Sender{Node: m.ID, Incarnation: m.Incarnation}); m.Live && m.ID != c.owner.Sender.Node {
			asking.Go(func() error { return b.claimFrom(ctx, holder, head, certain) })
		}
	}
	// The next to claim waits for this one only, so all that this or an earlier one did must have taken effect by then.
	drop := func() {
		_ = earlier.end(b.ctx)
		Flush(b.ctx, c.unflushed...)
		c.flushStores()
		b.claims.drop(key, own)
		close(own.released)
	}
	release = func() {
		if !b.tasks.Go(drop) {
			drop()
		}
	}
	if here, there := earlier.end(ctx), asking.Wait(); here != nil || there != nil {
		return release, errs.New(errs.Failed, "a node that may have a connection with the same client id did not answer in time")
	}
	earlier = nil
	return release, nil
}

// DiscardExclusive deletes a queue of this name that an earlier connection with the client id has left, though
// its node may have yet to do so, or to be given up.
func (c *Conn) DiscardExclusive(ctx context.Context, name string) error {
	q := c.Lookup(name)
	if q == nil || !q.Exclusive() || q.Owner == c.owner {
		return nil
	}
	return c.change(ctx, topology.DeleteQueue{ID: q.ID}, onQueue(topology.Configure, name))
}

func (b *Broker) claimFrom(ctx context.Context, holder ids.Sender, head []byte, certain bool) error {
	for !b.table.Ended(holder) {
		if _, err := b.config.Mesh.Call(ctx, holder.Node, peer.Claims, peer.Message{Head: head}); err == nil || !certain {
			return nil
		}
		if !wake.Sleep(ctx, probePause, nil) {
			return ctx.Err()
		}
	}
	return nil
}

func (cs *claims) answer(ctx context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	var asked brokerpb.Claim
	if err := proto.Unmarshal(request.Head, &asked); err != nil {
		return peer.Message{}, err
	}
	cs.mu.Lock()
	holder := cs.holders[claimKey{string(asked.GetVhost()), string(asked.GetName())}]
	cs.mu.Unlock()
	return peer.Message{}, holder.end(ctx)
}

// end may be called on nil.
func (c *claim) end(ctx context.Context) error {
	if c == nil {
		return nil
	}
	c.conn.End(ErrTakenOver)
	select {
	case <-c.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (cs *claims) swap(key claimKey, holder *claim) (earlier *claim) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.holders == nil {
		cs.holders = map[claimKey]*claim{}
	}
	earlier, cs.holders[key] = cs.holders[key], holder
	return earlier
}

func (cs *claims) drop(key claimKey, holder *claim) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.holders[key] == holder {
		delete(cs.holders, key)
	}
}
