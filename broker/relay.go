package broker

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/brokerpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// maxRelayBacklog bounds the bytes that wait for the owner of a relay to read them. Further messages are dropped and counted.
const maxRelayBacklog = 4 << 20

// SubscribeToRelay declares an exclusive queue that stores nothing, and adds its one consumer. What is routed
// there goes straight to that, at most once. It is for protocols that ask for no more.
func (ch *Channel) SubscribeToRelay(ctx context.Context, name string, options SubscribeOptions) (*Subscription, error) {
	c := ch.conn
	if _, err := c.declare(ctx, name, QueueDeclaration{Exclusive: true, Arguments: topology.RelayArguments}); err != nil {
		return nil, err
	}
	q, err := c.source(ctx, name)
	if err != nil {
		return nil, err
	}
	options.NoAck = true
	s := ch.newSubscription(nil, options)
	s.queue, s.mailbox = q, &mailbox{conn: c, address: q.Name, relay: q.ID, arrived: s.Wake}
	return s, ch.openMailbox(s)
}

func isRelay(q *topology.Queue) bool { return q.Behaviour.Relay }

// relay gives a stored message to those of the queues that store nothing, and returns the others in their place.
// It crosses to another node once, however many of them are there.
func (b *Broker) relay(queues []*topology.Queue, head, body []byte) []*topology.Queue {
	if !slices.ContainsFunc(queues, isRelay) {
		return queues
	}
	stored, self, remote := slices.Concat(head, body), b.cluster.Sender().Node, map[ids.Node][]uint64{}
	for _, q := range queues {
		switch node := q.Owner.Sender.Node; {
		case !isRelay(q):
		case node == self:
			b.putInRelay(q.ID, stored)
		default:
			remote[node] = append(remote[node], uint64(q.ID))
		}
	}
	for node, relays := range remote {
		head, _ := proto.Marshal(&brokerpb.Relay{Queues: relays}) // Numbers always marshal.
		if b.config.Mesh.Backlog(node) > maxPeerBacklog || !b.config.Mesh.Send(node, peer.Relays, peer.Message{Head: head, Blobs: [][]byte{stored}}) {
			for _, id := range relays {
				b.countNotRelayed(ids.Queue(id))
			}
		}
	}
	return slices.DeleteFunc(queues, isRelay)
}

func (b *Broker) receiveRelayed(_ ids.Node, request peer.Message) {
	var relay brokerpb.Relay
	if proto.Unmarshal(request.Head, &relay) == nil && len(request.Blobs) == 1 {
		stored := slices.Clone(request.Blobs[0]) // Or it would keep all that it arrived with.
		for _, id := range relay.GetQueues() {
			b.putInRelay(ids.Queue(id), stored)
		}
	}
}

func (b *Broker) putInRelay(id ids.Queue, stored []byte) {
	if m := b.mailboxes.relay(id); m != nil {
		m.put(stored)
	} else {
		b.countNotRelayed(id)
	}
}

func (b *Broker) countNotRelayed(id ids.Queue) {
	if q := b.table.QueueByID(id); q != nil {
		b.discards.Count(discard.Line{VHost: q.VHost, Kind: discard.Queue, Name: q.Name, Reason: discard.QoS0Dropped})
	}
}
