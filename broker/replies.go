package broker

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// ReplyQueue is the pseudo-queue of direct reply-to. Replies are not stored: each reaches its
// consumer at most once. A consumer's address is
//
//	amq.rabbitmq.reply-to.<node id in hex>.<128 random bits>
const ReplyQueue = "amq.rabbitmq.reply-to"

const (
	replyPrefix = ReplyQueue + "."
	// maxReplyBacklog bounds the bytes of replies that wait for one connection to read them.
	// Further replies are dropped and counted.
	maxReplyBacklog = 32 << 20
	// maxLinkBacklog is how many bytes may wait for another node before replies to it are dropped
	// likewise. Replies take no credit, so a flood of them would otherwise break the peering.
	maxLinkBacklog = 64 << 20
	// replyOverhead is charged for each reply besides its bytes, so that tiny ones are bounded too.
	replyOverhead = 64
)

// Mailbox holds the replies for one consumer of ReplyQueue.
type Mailbox struct {
	client  *Client
	address string
	arrived func()

	mu       sync.Mutex
	payloads [][]byte
	closed   bool
}

// OpenMailbox starts to accept replies. It calls arrived when the mailbox stops being empty, never
// after Close. That function must neither block nor call the mailbox.
func (c *Client) OpenMailbox(arrived func()) *Mailbox {
	m := &Mailbox{client: c, address: RandomName(replyPrefix + c.owner.Sender.Node.String() + "."), arrived: arrived}
	c.broker.mailboxes.Store(m.address, m)
	return m
}

// Take removes the oldest reply's payload, or returns nil.
func (m *Mailbox) Take() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.payloads) == 0 {
		return nil
	}
	stored := m.payloads[0]
	m.payloads[0], m.payloads = nil, m.payloads[1:]
	m.client.replyBytes.Add(-int64(len(stored) + replyOverhead))
	return stored
}

// Close drops the waiting replies and refuses later ones.
func (m *Mailbox) Close() {
	m.client.broker.mailboxes.Delete(m.address)
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	for m.Take() != nil {
		m.client.CountDiscard(discard.ReplyDropped, nil)
	}
}

func (m *Mailbox) put(stored []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || len(stored) == 0 || m.client.replyBytes.Load() > maxReplyBacklog {
		m.client.CountDiscard(discard.ReplyDropped, nil)
		return
	}
	m.client.replyBytes.Add(int64(len(stored) + replyOverhead))
	if m.payloads = append(m.payloads, stored); len(m.payloads) == 1 {
		m.arrived()
	}
}

// mailbox returns the local mailbox that has this address in this vhost, or nil.
func (b *Broker) mailbox(vhost, address string) *Mailbox {
	value, _ := b.mailboxes.Load(address)
	if m, ok := value.(*Mailbox); ok && m.client.vhost == vhost {
		return m
	}
	return nil
}

func isReplyQueue(name string) bool {
	return name == ReplyQueue || strings.HasPrefix(name, replyPrefix)
}

// replyNode returns the node that an address names, or zero.
func replyNode(address string) ids.Node {
	hex, _, _ := strings.Cut(strings.TrimPrefix(address, replyPrefix), ".")
	node, err := strconv.ParseUint(hex, 16, 64)
	if err != nil {
		return 0
	}
	return ids.Node(node)
}

func (c *Client) replyHead(address string) []byte {
	head, _ := proto.Marshal(&brokerpb.Reply{Vhost: []byte(c.vhost), Address: []byte(address)}) // Bytes always marshal.
	return head
}

// sendReply reports whether the reply reached its mailbox, is on its way there, or has been counted.
func (c *Client) sendReply(address string, stored []byte) bool {
	if node := replyNode(address); node != c.owner.Sender.Node {
		if c.broker.mesh.Backlog(node) > maxLinkBacklog {
			c.CountDiscard(discard.ReplyDropped, nil)
			return true
		}
		return node != 0 && c.broker.mesh.Send(node, peer.Replies, peer.Message{Head: c.replyHead(address), Blobs: [][]byte{stored}})
	}
	m := c.broker.mailbox(c.vhost, address)
	if m != nil {
		m.put(stored)
	}
	return m != nil
}

func (b *Broker) receiveReplies(_ ids.Node, message peer.Message) {
	vhost, m, _ := b.addressee(message)
	for _, stored := range message.Blobs {
		if m == nil {
			b.discards.Count(discard.Line{VHost: vhost, Kind: discard.Exchange, Reason: discard.ReplyDropped})
		} else {
			m.put(stored)
		}
	}
}

func (b *Broker) addressee(message peer.Message) (vhost string, m *Mailbox, err error) {
	var reply brokerpb.Reply
	if err := proto.Unmarshal(message.Head, &reply); err != nil {
		return "", nil, fmt.Errorf("decode a direct reply: %w", err)
	}
	vhost = string(reply.GetVhost())
	return vhost, b.mailbox(vhost, string(reply.GetAddress())), nil
}

func (b *Broker) answerReplyStatus(_ context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	_, m, err := b.addressee(request)
	if err != nil {
		return peer.Message{}, err
	}
	head, err := proto.Marshal(&brokerpb.ReplyStatus{Exists: m != nil})
	return peer.Message{Head: head}, err
}

// inspectReplyQueue lets a server ask whether its caller still waits. One out of reach counts as gone.
func (c *Client) inspectReplyQueue(ctx context.Context, name string) (QueueStatus, error) {
	if name != ReplyQueue {
		var status brokerpb.ReplyStatus
		answer, err := c.broker.mesh.Call(ctx, replyNode(name), peer.Replies, peer.Message{Head: c.replyHead(name)})
		if err != nil || proto.Unmarshal(answer.Head, &status) != nil || !status.GetExists() {
			return QueueStatus{}, topology.NoQueue(c.vhost, name)
		}
	}
	return QueueStatus{Name: name, Consumers: 1}, nil
}
