package broker

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/errs"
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
)

// subscribeAsReplyQueue adds the one consumer whose address stands in for ReplyQueue in the channel's publishes.
func (ch *Channel) subscribeAsReplyQueue(options SubscribeOptions) (*Subscription, error) {
	if ch.replies.Load() != nil {
		return nil, errs.New(errs.Invalid, "reply consumer already set")
	}
	s, err := ch.SubscribeToReplies(options)
	if err == nil {
		ch.replies.Store(s.mailbox)
	}
	return s, err
}

// SubscribeToReplies adds a consumer of direct replies, whose Queue is its address. It knows no credit.
func (ch *Channel) SubscribeToReplies(options SubscribeOptions) (*Subscription, error) {
	if err := ch.checkConsumerLimits(); err != nil {
		return nil, err
	}
	if !options.NoAck {
		return nil, errs.New(errs.Invalid, "reply consumer cannot acknowledge")
	}
	c, s := ch.conn, ch.newSubscription(nil, options)
	s.mailbox = &mailbox{conn: c, address: RandomName(replyPrefix + c.owner.Sender.Node.String() + "."), arrived: s.Wake}
	return s, ch.openMailbox(s)
}

// findMailbox returns the local mailbox that has this address in this vhost, or nil.
func (b *Broker) findMailbox(vhost, address string) *mailbox {
	if m := b.mailboxes.find(mailboxKey{address: address}); m != nil && m.conn.vhost == vhost {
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

func (c *Conn) replyHead(address string) []byte {
	head, _ := proto.Marshal(&brokerpb.Reply{Vhost: []byte(c.vhost), Address: []byte(address)}) // Bytes always marshal.
	return head
}

// sendReply reports whether the reply reached its mailbox, is on its way there, or has been counted.
func (c *Conn) sendReply(address string, stored []byte) bool {
	if node := replyNode(address); node != c.owner.Sender.Node {
		if c.broker.config.Mesh.Backlog(node) > maxPeerBacklog {
			c.countDiscard(discard.ReplyDropped, nil)
			return true
		}
		return node != 0 && c.broker.config.Mesh.Send(node, peer.Replies, peer.Message{Head: c.replyHead(address), Blobs: [][]byte{stored}})
	}
	m := c.broker.findMailbox(c.vhost, address)
	if m != nil {
		m.put(stored)
	}
	return m != nil
}

func (b *Broker) receiveReplies(_ ids.Node, request peer.Message) {
	vhost, m, _ := b.addressee(request)
	for _, stored := range request.Blobs {
		if m == nil {
			b.discards.Count(discard.Line{VHost: vhost, Kind: discard.Exchange, Reason: discard.ReplyDropped})
		} else {
			m.put(stored)
		}
	}
}

func (b *Broker) addressee(request peer.Message) (vhost string, m *mailbox, err error) {
	var reply brokerpb.Reply
	if err := proto.Unmarshal(request.Head, &reply); err != nil {
		return "", nil, fmt.Errorf("decode a direct reply: %w", err)
	}
	vhost = string(reply.GetVhost())
	return vhost, b.findMailbox(vhost, string(reply.GetAddress())), nil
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
func (c *Conn) inspectReplyQueue(ctx context.Context, name string) (QueueStatus, error) {
	if name != ReplyQueue {
		var status brokerpb.ReplyStatus
		answer, err := c.broker.config.Mesh.Call(ctx, replyNode(name), peer.Replies, peer.Message{Head: c.replyHead(name)})
		if err != nil || proto.Unmarshal(answer.Head, &status) != nil || !status.GetExists() {
			return QueueStatus{}, topology.NoQueue(c.vhost, name)
		}
	}
	return QueueStatus{Name: name, Consumers: 1}, nil
}
