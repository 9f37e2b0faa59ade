package link

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Kind is what a link does.
type Kind string

// The last two are federation.
const (
	OfShovel   Kind = "shovel"
	OfExchange Kind = "exchange"
	OfQueue    Kind = "queue"
)

// State is how a link fares.
type State string

// A link that is Blocked has both its ends, but its destination takes nothing.
const (
	Starting State = "starting"
	Running  State = "running"
	Blocked  State = "blocked"
	Down     State = "down"
)

// Cause sorts what holds a link up into a few words, for metrics.
type Cause string

// The causes.
const (
	Unreachable   Cause = "unreachable"
	BadTLS        Cause = "tls"
	AccessRefused Cause = "access_refused"
	NotFound      Cause = "not_found"
	Invalid       Cause = "invalid"
	Alarm         Cause = "alarm"
	Full          Cause = "full"
)

// Status is a link at one moment.
type Status struct {
	ID   ids.Link
	Kind Kind
	// Name is that of the shovel, or of the federated exchange or queue.
	VHost, Name string
	Upstream    string
	// Node runs it, or is zero while none does.
	Node                ids.Node
	Source, Destination End

	State State
	Since time.Time
	// Cause and Problem say why it is Down or Blocked.
	Cause   Cause
	Problem string

	// Forwarded counts the confirmed messages since it started on this node, and Pending those that it holds.
	Forwarded uint64
	Pending   int
	// Remaining is how many more a shovel moves before it deletes itself.
	Remaining queue.Limit
}

// End is one end of a link, fit to be shown.
type End struct {
	URI, Protocol, Address, Queue, ConsumerTag string
	Exchange, Key                              *string
}

// Troubled reports whether the link moves nothing although it should.
func (s *Status) Troubled() bool { return s.State == Down || s.State == Blocked }
