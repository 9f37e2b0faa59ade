package topology

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// DefaultVHost exists from the start.
const DefaultVHost = "/"

// EventExchange carries the cluster's events. Only the default vhost has it.
const EventExchange = "amq.rabbitmq.event"

// IsEventExchange reports whether the names are that exchange's.
func IsEventExchange(vhost, name string) bool { return vhost == DefaultVHost && name == EventExchange }

// Queue is a declared queue. Like every object here it never changes: a change makes a new value.
type Queue struct {
	ID         ids.Queue
	VHost      string
	Name       string
	Durable    bool
	AutoDelete bool
	Owner      Owner // zero unless the queue is exclusive
	Arguments  amqp.Table

	// Declarer is the Author of the rights of whoever chose the arguments, if a client did at the second level or later.
	Declarer string
	// Protected keeps it from being deleted or purged, by anyone or by itself.
	Protected bool
	// Paused keeps it from delivering.
	Paused bool

	// Founders are the nodes of the group's first configuration.
	Founders []ids.Node
	// Replicas is the configuration that the group's leader works towards. The first should lead.
	Replicas []Replica
	// Epoch is the version of the latest RestartQueue, or zero. Replicas from before it never take part again.
	Epoch  ids.Version
	Origin Origin
	// Losses are the latest MaxLosses decisions to go on without confirmed messages, oldest first.
	Losses []Acceptance

	// Format is the cluster's level, on which the meaning of arguments and policies may depend.
	Format format.Level
	// Policy is what the vhost's policies say of the queue.
	Policy AppliedPolicy
	// Behaviour is derived from the fields above. It last changed at version Configured.
	Behaviour  *Behaviour
	Configured ids.Version
}

// Origin is the copy from which an epoch of a queue begins: the log on Node, up to an entry.
type Origin struct {
	Node        ids.Node
	Index, Term uint64
	// Whole means that it is known to hold every confirmed message.
	Whole bool
}

// MaxLosses bounds the accepted losses that a queue remembers. A further one replaces the oldest.
const MaxLosses = 16

// Acceptance records who let a queue go on although it may lack confirmed messages.
type Acceptance struct {
	User   string
	UnixMs int64
}

// Behaviour is what a queue's arguments, type and policies amount to.
type Behaviour struct {
	Quorum   bool // declared with the type quorum
	Relay    bool // of RelayType
	Settings queue.Settings
	// GroupSize is what arguments or policies ask for, or zero. Queue.Size applies the default.
	GroupSize int
	// DeadLetterExchange applies when Settings.DeadLetters is set. It may be the default exchange.
	DeadLetterExchange string
	DeadLetterKey      string
	HasDeadLetterKey   bool
	// ConsumerTimeout overrides the node's default when HasConsumerTimeout is set. Zero is off.
	ConsumerTimeout    time.Duration
	HasConsumerTimeout bool
}

// Owner is the connection that an exclusive queue belongs to.
type Owner struct {
	Sender     ids.Sender
	Connection uint64
}

// Replica is one member of a queue's group. A node that loses its copy gets a new Since, so that
// Raft never mistakes it for the member that voted before. A founder's Since is the queue's id.
type Replica struct {
	Node  ids.Node
	Epoch ids.Version
}

// Tombstone tells nodes to free their copies of a deleted queue. It stays until all have.
type Tombstone struct {
	Queue       ids.Queue
	Nodes       []ids.Node
	VHost, Name string
	// Counter is set if the queue went with a restart, so that no running replica may have seen it go.
	// That node counts what its copy still held.
	Counter ids.Node
}

// Exchange is a declared exchange.
type Exchange struct {
	VHost      string
	Name       string
	Type       string
	Durable    bool
	AutoDelete bool
	Internal   bool
	Arguments  amqp.Table
}

// Binding leads from an exchange to a queue or to another exchange.
type Binding struct {
	VHost       string
	Source      string
	Destination string
	ToExchange  bool
	Key         string
	Arguments   amqp.Table
}

// Member is a node of the cluster, running or not.
type Member struct {
	ID   ids.Node
	Name string
	// Zone is what it can fail together with. It may be empty.
	Zone string
	// Incarnation is its latest one, which has ended unless Live is set.
	Incarnation ids.Incarnation
	Live        bool
	// Draining members are under maintenance: they should lead nothing.
	Draining bool
	// UntilRestart means that its next incarnation is not drained.
	UntilRestart bool
	// Leaving members hand their replicas over before they are removed.
	Leaving bool
}
