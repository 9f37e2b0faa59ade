package activity

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Connection is an open connection at one moment.
type Connection struct {
	// Owner is unique in the cluster, and is what the connection's exclusive queues name.
	Owner       topology.Owner
	Peer, Local netip.AddrPort
	User, VHost string
	Protocol    string // as the API shows it; empty from the first release, which has only AMQP 0-9-1
	Mechanism   string
	Properties  []byte // the client's, as encoded fields
	TLS         *TLS   // nil for plain TCP
	ConnectedAt time.Time

	ChannelMax, FrameMax int
	Heartbeat            time.Duration

	Blocked                  bool
	OldPassword              bool // it logged in with what is now its user's old one
	BytesReceived, BytesSent uint64
	Channels                 []Channel // by number
}

// Name is the connection's name, in RabbitMQ's form.
func (c *Connection) Name() string {
	if c.Direct() {
		return fmt.Sprintf("<link.%d.%d>", c.Owner.Sender.Incarnation, c.Owner.Connection)
	}
	return c.Peer.String() + " -> " + c.Local.String()
}

// ClientName is what the client calls itself, if anything.
func (c *Connection) ClientName() string {
	for _, property := range [...]string{"connection_name", "container_id", "client_id"} {
		if name, _ := amqp.FindBytes(c.Properties, property); len(name) > 0 {
			return string(name)
		}
	}
	return ""
}

// Direct reports whether it is the local end of a link, which has no socket.
func (c *Connection) Direct() bool { return !c.Peer.IsValid() }

// TLS describes an encrypted connection.
type TLS struct {
	Protocol, Cipher string
	// Subject and Issuer are those of the client's certificate, if it sent one.
	Subject, Issuer string
}

// Channel is an open channel.
type Channel struct {
	Number                                uint16
	Confirms, Transactional               bool
	Prefetch, GlobalPrefetch              int
	Unacknowledged, Unconfirmed           int
	UncommittedPublishes, UncommittedAcks int
	Traffic                               Traffic
	Consumers                             []Consumer // by tag
	Publishers                            []StreamPublisher
}

// StreamPublisher is one that a client of the stream protocol has declared.
type StreamPublisher struct {
	ID    uint8
	Name  string
	Queue ids.Queue
}

// Consumer is a subscription to a queue.
type Consumer struct {
	Tag              string
	Queue            ids.Queue
	ID               queue.ConsumerID // within its node's sender to the queue
	NoAck, Exclusive bool
	Prefetch         int
	Timeout          time.Duration // zero is off
	Arguments        []byte        // encoded fields
	Holding          Holding
	Reading          *Reading // nil unless the queue is a stream
}

// Reading is where a consumer stands in its stream.
type Reading struct {
	Offset uint64 // of its next message
	Group  string
	Active bool // it reads, and does not wait for its turn
}

// Lag is how many offsets lie between a reader that is active and the end of its stream.
func (r *Reading) Lag(stream *queue.Counts) uint64 {
	if !r.Active {
		return 0
	}
	return stream.NextOffset - min(max(r.Offset, stream.FirstOffset), stream.NextOffset)
}

// Holding is how a consumer gets on with its deliveries.
type Holding struct {
	Unacknowledged int
	Longest        time.Duration // for which it has held any of those
	Acknowledged   uint64
}

// Selection picks connections to close. Each field that is set must match.
type Selection struct {
	Owner topology.Owner
	User  string
}

// Includes reports whether the selection covers a connection.
func (s Selection) Includes(owner topology.Owner, user string) bool {
	return (s.Owner == topology.Owner{} || s.Owner == owner) && (s.User == "" || s.User == user)
}

// Login is the latest of one user from one address.
type Login struct {
	User string
	From netip.Addr
	At   time.Time
}
