package activity

import (
	"net/netip"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Client is who is behind a connection.
type Client struct {
	Node       ids.Node
	Connection string
	Address    netip.AddrPort
	User       string
	Name       string // that it gave itself
}

// Closed is the client without what differs between its connections.
func (c Client) Closed() Client {
	c.Connection, c.Address = "", netip.AddrPortFrom(c.Address.Addr(), 0)
	return c
}

// Publisher is one client's recent publishes to one queue.
type Publisher struct {
	Client
	Queue ids.Queue
	Rate  float64 // per second
}

// Holder is a consumer, or a channel's gets, with a delivery that is not settled.
type Holder struct {
	Client
	Queue          ids.Queue
	Channel        uint16
	Tag            string
	For            time.Duration // that delivery has been held
	Unacknowledged int           // all that it holds
}
