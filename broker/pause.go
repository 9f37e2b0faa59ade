package broker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// pauses keeps the dead letters of a vhost in their queues, even those that their destinations already
// have, while a backup captures it. A pause that nobody ends lapses after captureTimeout.
type pauses struct {
	ended wake.Signal

	mu      sync.Mutex
	byToken map[uint64]pause
}

type pause struct {
	vhost string
	until time.Time
}

var errPauseBroken = errors.New("a node started while dead letters were paused")

func (p *pauses) answer(_ context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	var m brokerpb.Pause
	if err := proto.Unmarshal(request.Head, &m); err != nil {
		return peer.Message{}, fmt.Errorf("decode a pause: %w", err)
	}
	defer p.ended.Fire()
	p.mu.Lock()
	defer p.mu.Unlock()
	if delete(p.byToken, m.GetToken()); m.GetBegin() {
		if p.byToken == nil {
			p.byToken = map[uint64]pause{}
		}
		p.byToken[m.GetToken()] = pause{string(m.GetVhost()), time.Now().Add(captureTimeout)}
	}
	return peer.Message{}, nil
}

// await returns when the vhost is not paused.
func (p *pauses) await(ctx context.Context, vhost string) {
	for ctx.Err() == nil && p.holds(vhost) {
		p.ended.AwaitFor(ctx, time.Second, func() bool { return !p.holds(vhost) })
	}
}

func (p *pauses) holds(vhost string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for token, pause := range p.byToken {
		if time.Now().After(pause.until) {
			delete(p.byToken, token)
		} else if pause.vhost == vhost {
			return true
		}
	}
	return false
}

// withoutForwarding runs work while no dead letter leaves a queue of the vhost. ctx must end within captureTimeout.
func (b *Broker) withoutForwarding(ctx context.Context, vhost string, work func() error) error {
	token, paused := rand.Uint64(), b.liveMembers()
	tell := func(ctx context.Context, begin bool) error {
		head, _ := proto.Marshal(&brokerpb.Pause{Token: token, Vhost: []byte(vhost), Begin: begin}) // Bytes always marshal.
		failures := make([]error, len(paused))
		var calls sync.WaitGroup
		for i, member := range paused {
			calls.Go(func() {
				if _, err := b.config.Mesh.Call(ctx, member.ID, peer.Pauses, peer.Message{Head: head}); err != nil {
					failures[i] = fmt.Errorf("node %s does not pause its dead letters: %w", member.Name, err)
				}
			})
		}
		calls.Wait()
		return errors.Join(failures...)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(b.ctx, usageTimeout)
		defer cancel()
		_ = tell(ctx, false) // It lapses.
	}()
	if err := tell(ctx, true); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	for _, member := range b.liveMembers() {
		if !slices.ContainsFunc(paused, func(m topology.Member) bool { return m.Incarnation == member.Incarnation }) {
			return errPauseBroken
		}
	}
	return ctx.Err()
}

func (b *Broker) liveMembers() []topology.Member {
	return slices.DeleteFunc(b.table.Members(), func(m topology.Member) bool { return !m.Live })
}
