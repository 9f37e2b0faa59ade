package topology

import (
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Change is a request to alter the table. The catalog orders changes, and every node applies them.
type Change interface{ isChange() }

// Result is the answer to a change that was not refused.
type Result struct {
	// Version is the table's version afterwards: the change's own, or the one that it relied on.
	Version ids.Version
	Changed bool
	Queue   ids.Queue // for DeclareQueue: the new or the equivalent queue
}

// Notice tells a table's watchers what a change touched.
type Notice struct {
	Queues  []ids.Queue // declared, altered or deleted
	Members bool
	// Access means that a vhost, a user or a user's rights changed.
	Access bool
	// Reset means that the whole table was replaced, so anything may differ.
	Reset bool
}

// DeclareQueue creates a queue, or checks that the existing one is equivalent.
type DeclareQueue struct {
	VHost      string
	Name       string
	Durable    bool
	AutoDelete bool
	Owner      Owner
	Arguments  amqp.Table
	// Connection is who asks, to be compared with the owner of an existing queue.
	Connection Owner
	// Nodes is filled in by the cluster's placement.
	Nodes []ids.Node
}

// DeleteQueue removes a queue and its bindings and leaves a tombstone.
type DeleteQueue struct{ ID ids.Queue }

// PlaceQueue sets a queue's replicas, unless they differ from Was by now.
// A replica whose Since is zero gets this change's version.
type PlaceQueue struct {
	ID            ids.Queue
	Was, Replicas []Replica
}

// RestartQueue ends a queue's group, whose majority is gone, unless its replicas differ from Was by
// now. It begins a new epoch with new replicas on Nodes.
type RestartQueue struct {
	ID     ids.Queue
	Was    []Replica
	Nodes  []ids.Node
	Origin Origin
	// Loss is zero if the origin is whole.
	Loss Acceptance
}

// ClearTombstones reports that a node has freed its copies of deleted queues.
type ClearTombstones struct {
	Node   ids.Node
	Queues []ids.Queue
}

// DeclareExchange creates an exchange, or checks that the existing one is equivalent.
type DeclareExchange struct{ Exchange Exchange }

// DeleteExchange removes an exchange and its bindings.
type DeleteExchange struct {
	VHost    string
	Name     string
	IfUnused bool
}

// Bind adds a binding. Connection is who asks, to be compared with a queue's owner.
type Bind struct {
	Binding    Binding
	Connection Owner
}

// Unbind removes a binding.
type Unbind struct {
	Binding    Binding
	Connection Owner
}

// BeginIncarnation adds the node to the members if it is new, ends its last incarnation and starts another.
type BeginIncarnation struct {
	Node ids.Node
	Name string
}

// EndIncarnation ends a node's incarnation and deletes its exclusive queues.
type EndIncarnation struct{ Sender ids.Sender }

// SetMemberState marks a member as draining or leaving.
type SetMemberState struct {
	Node              ids.Node
	Draining, Leaving bool
	// UntilRestart ends the drain with the member's next incarnation.
	UntilRestart bool
}

// SetZone records where a member runs.
type SetZone struct {
	Node ids.Node
	Zone string
}

// RemoveMember ends a node's incarnation and forgets it. Queues replace their replicas on it by themselves.
type RemoveMember struct{ Node ids.Node }

// ColdStart ends every incarnation and deletes every object that is not durable.
type ColdStart struct{}

func (DeclareQueue) isChange()     {}
func (DeleteQueue) isChange()      {}
func (PlaceQueue) isChange()       {}
func (RestartQueue) isChange()     {}
func (ClearTombstones) isChange()  {}
func (DeclareExchange) isChange()  {}
func (DeleteExchange) isChange()   {}
func (Bind) isChange()             {}
func (Unbind) isChange()           {}
func (BeginIncarnation) isChange() {}
func (EndIncarnation) isChange()   {}
func (SetMemberState) isChange()   {}
func (SetZone) isChange()          {}
func (RemoveMember) isChange()     {}
func (ColdStart) isChange()        {}
