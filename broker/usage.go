package broker

import (
	"context"
	"fmt"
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
	of, limit string // "user" or "vhost", and the limit's name
	name      string
}

// share is one client's part of the counts.
type share struct{ connections, channels int64 }

func (c *Client) counters() (userConnections, vhostConnections, userChannels counter) {
	return counter{"user", topology.MaxConnections, c.user}, counter{"vhost", topology.MaxConnections, c.vhost},
		counter{"user", topology.MaxChannels, c.user}
}

// recount alters the client's share, under the mutex of the counts.
func (c *Client) recount(alter func(*share)) {
	u := &c.broker.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	before := c.share
	alter(&c.share)
	userConnections, vhostConnections, userChannels := c.counters()
	u.add(userConnections, c.share.connections-before.connections)
	u.add(vhostConnections, c.share.connections-before.connections)
	u.add(userChannels, c.share.channels-before.channels)
}

func (u *usage) add(key counter, step int64) {
	if u.counts == nil {
		u.counts = map[counter]int64{}
	}
	if u.counts[key] += step; u.counts[key] == 0 {
		delete(u.counts, key)
	}
}

// Admit is Connect for a lasting connection, which counts against the limits of its user and its vhost.
func (b *Broker) Admit(ctx context.Context, user *topology.User, vhost string) (*Client, error) {
	c, err := b.Connect(ctx, user.Name, vhost)
	if err != nil {
		return nil, err
	}
	if c.userCreated != user.Created {
		return nil, c.vhostRefused(errs.NotAllowed)
	}
	c.recount(func(s *share) { s.connections = 1 })
	if err := c.checkConnectionLimits(ctx); err != nil {
		c.Close(ctx)
		return nil, err
	}
	return c, nil
}

func (c *Client) checkConnectionLimits(ctx context.Context) error {
	ofUser, userLimited := c.userLimit(topology.MaxConnections)
	ofVHost, vhostLimited := c.vhostLimit(topology.MaxConnections)
	if !userLimited && !vhostLimited {
		return nil
	}
	switch total := c.clusterUsage(ctx); {
	case vhostLimited && total.VhostConnections > ofVHost:
		return errs.New(errs.NotAllowed,
			"access to vhost '%s' refused for user '%s': connection limit (%d) is reached", c.vhost, c.user, ofVHost)
	case userLimited && total.UserConnections > ofUser:
		return errs.New(errs.NotAllowed, "connection refused for user '%s': user connection limit (%d) is reached", c.user, ofUser)
	}
	return nil
}

// CountChannels records how many channels an admitted client has, and reports whether a new one
// must pass CheckChannelLimit.
func (c *Client) CountChannels(open int) (limited bool) {
	c.recount(func(s *share) { s.channels = int64(open) * s.connections })
	_, limited = c.userLimit(topology.MaxChannels)
	return limited
}

// CheckChannelLimit refuses a channel that was just counted, if the user now has too many.
func (c *Client) CheckChannelLimit(ctx context.Context) error {
	if most, limited := c.userLimit(topology.MaxChannels); limited && c.clusterUsage(ctx).UserChannels > most {
		return errs.New(errs.NotAllowed,
			"number of channels opened for user '%s' has reached the maximum allowed user limit of (%d)", c.user, most)
	}
	return nil
}

func (c *Client) userLimit(name string) (most int64, limited bool) {
	if user := c.broker.table.User(c.user); user != nil {
		most, limited = user.Limits[name]
	}
	return most, limited
}

func (c *Client) vhostLimit(name string) (most int64, limited bool) {
	if vhost := c.broker.table.VHost(c.vhost); vhost != nil {
		most, limited = vhost.Limits[name]
	}
	return most, limited
}

func (c *Client) clusterUsage(ctx context.Context) *brokerpb.Usage {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	total := c.localUsage()
	question, _ := proto.Marshal(&brokerpb.UsageQuestion{User: []byte(c.user), Vhost: []byte(c.vhost)}) // Bytes always marshal.
	members := c.broker.table.Members()
	answers := make([]brokerpb.Usage, len(members))
	var calls sync.WaitGroup
	for i, member := range members {
		if member.Live && member.ID != c.owner.Sender.Node {
			calls.Go(func() {
				if answer, err := c.broker.mesh.Call(ctx, member.ID, peer.Usage, peer.Message{Head: question}); err == nil {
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

func (c *Client) localUsage() *brokerpb.Usage {
	u := &c.broker.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	userConnections, vhostConnections, userChannels := c.counters()
	return &brokerpb.Usage{
		UserConnections: u.counts[userConnections], VhostConnections: u.counts[vhostConnections], UserChannels: u.counts[userChannels],
	}
}

func (b *Broker) answerUsage(_ context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	var question brokerpb.UsageQuestion
	if err := proto.Unmarshal(request.Head, &question); err != nil {
		return peer.Message{}, fmt.Errorf("decode a question about usage: %w", err)
	}
	asked := Client{broker: b, user: string(question.GetUser()), vhost: string(question.GetVhost())}
	head, err := proto.Marshal(asked.localUsage())
	return peer.Message{Head: head}, err
}
