package stats

import (
	"os"
	"runtime"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Nodes holds the nodes that answered.
type Nodes map[ids.Node]*Node

// Node is what a running node says of itself.
type Node struct {
	Version              string
	Started              time.Time
	Uptime               time.Duration
	PID, Processors      int
	Goroutines, Runnable uint64
	OpenFiles, FileLimit uint64
	Listeners            []Listener
	Leased               bool
	Usage                alarm.Usage
	Host                 Host
	Clients              activity.Totals
	Replicas             queue.Totals
	// Each queue counts on one of its nodes, so these add up over the cluster.
	QueuesCreated, QueuesDeleted uint64
}

// Host is how a node's surroundings treat it.
type Host struct {
	Disk peer.Disk
	// ClockOffset is how far its wall clock is ahead of the cluster's.
	ClockOffset                     time.Duration
	DroppedLogLines, RefusedSockets uint64
	// ClaimedBy names a node of another cluster, which takes this one for a member that has come back empty.
	ClaimedBy string
}

// Listener is an address that a node serves.
type Listener struct {
	// Protocol is RabbitMQ's name for it, such as amqp, amqp/ssl, https or clustering.
	Protocol string
	Address  string
}

// Local describes this node, and asks no other.
func (c *Collector) Local() *Node {
	n := &Node{
		Version: c.config.Version, Started: c.started, Uptime: time.Since(c.started),
		PID: os.Getpid(), Processors: runtime.GOMAXPROCS(0), Listeners: c.config.Listeners,
		Leased: c.config.Lease.Leased(), Usage: c.config.Alarms.Usage(), Host: c.config.Host(),
		Clients: c.config.Registry.Totals(), Replicas: c.config.Replicas.Totals(),
		QueuesCreated: c.queuesCreated.Load(), QueuesDeleted: c.queuesDeleted.Load(),
	}
	n.OpenFiles, n.FileLimit = openFiles()
	samples := []metrics.Sample{{Name: "/sched/goroutines:goroutines"}, {Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(samples)
	n.Goroutines, n.Runnable = samples[0].Value.Uint64(), samples[1].Value.Uint64()
	return n
}

// openFiles gives zero for what the system does not tell.
func openFiles() (open, limit uint64) {
	entries, _ := os.ReadDir("/dev/fd")
	var limits unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limits)
	return uint64(len(entries)), limits.Cur
}

func (c *Collector) countQueueChurn(notice topology.Notice) {
	table := c.config.Table
	for _, id := range notice.Queues {
		if q := table.QueueByID(id); q != nil {
			if ids.Version(id) == table.Version() && c.comesFirst(q.Founders) {
				c.queuesCreated.Add(1)
			}
		} else if tombstone, ok := table.Tombstone(id); ok && c.comesFirst(tombstone.Nodes) {
			c.queuesDeleted.Add(1)
		}
	}
}

func (c *Collector) comesFirst(nodes []ids.Node) bool {
	return len(nodes) > 0 && nodes[0] == c.config.Self
}
