package broker

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Endpoint is where a node tells clients of the stream protocol to find it. The zero value is nowhere.
type Endpoint struct {
	Host string
	Port uint16
}

// endpoints holds this node's: the plain one, a line break, and the one for TLS.
type endpoints struct{ advertised atomic.Pointer[string] }

// placementTimeout bounds the wait for a stream's leader, and for a node to say where it listens.
const placementTimeout = 2 * time.Second

// Advertise takes each as HOST:PORT, or empty.
func (b *Broker) Advertise(plain, secure string) {
	b.endpoints.advertised.Store(new(plain + "\n" + secure))
}

func (e *endpoints) answer(context.Context, ids.Node, peer.Message) (reply peer.Message, _ error) {
	if advertised := e.advertised.Load(); advertised != nil {
		reply.Head = []byte(*advertised)
	}
	return reply, nil
}

// Placement finds the nodes of streams for one request. It asks each node once.
type Placement struct {
	conn  *Conn
	known map[ids.Node]Endpoint
}

// Placement gives the endpoints that suit the connection.
func (c *Conn) Placement() *Placement { return &Placement{c, map[ids.Node]Endpoint{}} }

// Own is this node's endpoint.
func (p *Placement) Own(ctx context.Context) Endpoint { return p.of(ctx, p.conn.owner.Sender.Node) }

func (p *Placement) of(ctx context.Context, node ids.Node) Endpoint {
	if endpoint, ok := p.known[node]; ok {
		return endpoint
	}
	ctx, cancel := context.WithTimeout(ctx, placementTimeout)
	defer cancel()
	reply, _ := p.conn.broker.config.Mesh.Call(ctx, node, peer.Endpoints, peer.Message{}) // One that is away has none.
	address, secure, _ := strings.Cut(string(reply.Head), "\n")
	if p.conn.info.Listing.TLS != nil {
		address = secure
	}
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 16)
	p.known[node] = Endpoint{host, uint16(number)}
	return p.known[node]
}

// Find returns where publishers of a stream should go, and where else its readers may. Any node serves
// both, so this one stands in for a leader that is being chosen, or that does not listen.
func (p *Placement) Find(ctx context.Context, q *topology.Queue) (leader Endpoint, others []Endpoint) {
	sender := p.conn.sender(q.ID)
	if sender.Leader() == 0 {
		ctx, cancel := context.WithTimeout(ctx, placementTimeout)
		defer cancel()
		_ = flush(ctx, sender) // Whoever publishes hears what is wrong.
	}
	if node := sender.Leader(); node != 0 {
		leader = p.of(ctx, node)
	}
	if leader == (Endpoint{}) {
		leader = p.Own(ctx)
	}
	for _, replica := range q.Replicas {
		if endpoint := p.of(ctx, replica.Node); endpoint != leader && endpoint != (Endpoint{}) {
			others = append(others, endpoint)
		}
	}
	return leader, others
}
