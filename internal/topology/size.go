package topology

import (
	"cmp"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
)

const (
	// DefaultSize is how many replicas a queue has unless it asks, and how many voters a small catalog has.
	DefaultSize = 3
	// MaxSize outlives the loss of three nodes. More replicas would only slow each commit.
	MaxSize = 7
	// largeCatalog is the number of voters in a cluster of as many nodes or more.
	largeCatalog = 5
)

const (
	targetSizeKey       = "target-group-size"
	targetSizeArgument  = "x-quorum-target-group-size"
	initialSizeArgument = "x-quorum-initial-group-size"
)

// Size is how many replicas the queue has, in a cluster with as many nodes.
func (q *Queue) Size() int { return cmp.Or(q.Behaviour.GroupSize, DefaultSize) }

// sizeAsked puts the policy first, because arguments can never change.
func (q *Queue) sizeAsked() int {
	for _, value := range []any{q.Policy.Definition[targetSizeKey], q.Arguments[targetSizeArgument], q.Arguments[initialSizeArgument], q.Policy.Definition[clusterSize], q.Arguments["x-"+clusterSize]} {
		if asked, _ := amqp.Integer(value); asked > 0 {
			return groupSize(asked)
		}
	}
	return 0
}

// groupSize rounds up: an even number of replicas outlives no more than one fewer does.
func groupSize(asked int64) int { return int(min(asked|1, MaxSize)) }

// CatalogSize is how many voters the catalog of these members has.
func CatalogSize(members []Member, level format.Level) int {
	staying := 0
	for _, member := range members {
		if !member.Leaving {
			staying++
		}
	}
	if staying >= largeCatalog && level >= format.Second {
		return largeCatalog
	}
	return DefaultSize
}
