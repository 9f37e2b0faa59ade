package broker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// usageTimeout bounds the wait for the other nodes' counts. A node that does not answer counts as empty.
const usageTimeout = time.Second

// usage counts this node's share of what limits bound across the cluster. A newcomer is counted
// before the nodes are asked, so two that race for the last place cannot both get it.
type usage struct {
	mu     sync.Mutex
	counts map[counter]int64
}

type counter struct {
	kind int
	name string
}

const (
	userConnections = iota
	vhostConnections
	userChannels
)

func (u *usage) add(user, vhost string, connections, channels int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.counts == nil {
		u.counts = map[counter]int64{}
	}
	for key, step := range map[counter]int64{{userConnections, user}: connections, {vhostConnections, vhost}: connections, {userChannels, user}: channels} {
		if u.counts[key] += step; u.counts[key] == 0 {
			delete(u.counts, key)
		}
	}
}

func (u *usage) of(user, vhost string) *brokerpb.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	return &brokerpb.Usage{
		UserConnections: u.counts[counter{userConnections, user}], VhostConnections: u.counts[counter{vhostConnections, vhost}],
		UserChannels: u.counts[counter{userChannels, user}],
	}
}

func (u *usage) answer(_ context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	var question brokerpb.UsageQuestion
	if err := proto.Unmarshal(request.Head, &question); err != nil {
		return peer.Message{}, fmt.Errorf("decode a question about usage: %w", err)
	}
	head, err := proto.Marshal(u.of(string(question.GetUser()), string(question.GetVhost())))
	return peer.Message{Head: head}, err
}

func (c *Conn) countUsage(connections, channels int64) {
	if !c.info.Transient {
		c.broker.usage.add(c.User(), c.vhost, connections, channels)
	}
}

func (c *Conn) checkConnectionLimits(ctx context.Context) error {
	ofUser, userLimited := c.userLimit(topology.MaxConnections)
	ofVHost, vhostLimited := c.vhostLimit(topology.MaxConnections)
	if !userLimited && !vhostLimited {
		return nil
	}
	switch total := c.clusterUsage(ctx); {
	case vhostLimited && total.VhostConnections > ofVHost:
		return errs.New(errs.NotAllowed,
			"access to vhost '%s' refused for user '%s': connection limit (%d) is reached", c.vhost, c.User(), ofVHost)
	case userLimited && total.UserConnections > ofUser:
		return errs.New(errs.NotAllowed, "connection refused for user '%s': user connection limit (%d) is reached", c.User(), ofUser)
	}
	return nil
}

// checkChannelLimit refuses a channel that was just counted, if the user now has too many.
func (c *Conn) checkChannelLimit(ctx context.Context) error {
	if most, limited := c.userLimit(topology.MaxChannels); limited && c.clusterUsage(ctx).UserChannels > most {
		return errs.New(errs.NotAllowed,
			"number of channels opened for user '%s' has reached the maximum allowed user limit of (%d)", c.User(), most)
	}
	return nil
}

func (c *Conn) userLimit(name string) (most int64, limited bool) {
	if user := c.broker.table.User(c.User()); user != nil && !c.info.Transient && !c.access.principal.Load().Scoped {
		most, limited = user.Limits[name]
	}
	return most, limited
}

func (c *Conn) vhostLimit(name string) (most int64, limited bool) {
	if vhost := c.broker.table.VHost(c.vhost); vhost != nil && !c.info.Transient {
		most, limited = vhost.Limits[name]
	}
	return most, limited
}

func (c *Conn) clusterUsage(ctx context.Context) *brokerpb.Usage {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	total := c.broker.usage.of(c.User(), c.vhost)
	question, _ := proto.Marshal(&brokerpb.UsageQuestion{User: []byte(c.User()), Vhost: []byte(c.vhost)}) // Bytes always marshal.
	members := c.broker.table.Members()
	answers := make([]brokerpb.Usage, len(members))
	var calls sync.WaitGroup
	for i, member := range members {
		if member.Live && member.ID != c.owner.Sender.Node {
			calls.Go(func() {
				if answer, err := c.broker.config.Mesh.Call(ctx, member.ID, peer.Usage, peer.Message{Head: question}); err == nil {
					_ = proto.Unmarshal(answer.Head, &answers[i]) // An unreadable answer is none.
				}
			})
		}
	}
	calls.Wait()
	for i := range answers {
		total.UserConnections += answers[i].UserConnections
		total.VhostConnections += answers[i].VhostConnections
		total.UserChannels += answers[i].UserChannels
	}
	return total
}

// SetFull blocks the publishers of these vhosts, and of no others.
func (b *Broker) SetFull(vhosts []string) {
	var was []string
	next := &vhosts
	if len(vhosts) == 0 {
		next = nil
	}
	if old := b.full.Swap(next); old != nil {
		was = *old
	}
	if !slices.Equal(was, vhosts) {
		b.config.Logger.Warn("the vhosts whose publishers are blocked by max-bytes have changed", "vhosts", vhosts)
		b.registry.changed.Fire()
	}
}

// AlarmIn is Alarm for the publishers of one vhost.
func (b *Broker) AlarmIn(vhost string) string {
	if full := b.full.Load(); full != nil && slices.Contains(*full, vhost) {
		return "at the vhost's limit of max-bytes"
	}
	return b.Alarm()
}
