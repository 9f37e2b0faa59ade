package httpfront

import (
	"math"
	"slices"
	"strconv"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/routing"
)

// nodeNames holds the members' names.
type nodeNames map[ids.Node]string

func namesOf(table *routing.Table) nodeNames {
	names := nodeNames{}
	for _, member := range table.Members() {
		names[member.ID] = member.Name
	}
	return names
}

// of gives a former member's id in place of its name.
func (n nodeNames) of(node ids.Node) string {
	if name, ok := n[node]; ok {
		return name
	}
	return node.String()
}

type nodeInfo struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Running bool   `json:"running"`
	Drained bool   `json:"being_drained"`
	// Partitions is always empty: a side without a majority stops instead of diverging.
	Partitions []string `json:"partitions"`
	*runningNode
}

type runningNode struct {
	Version       string `json:"trefoil_version"`
	PID           string `json:"os_pid"`
	Uptime        int64  `json:"uptime"`
	Processors    int    `json:"processors"`
	OpenFiles     uint64 `json:"fd_used"`
	FileLimit     uint64 `json:"fd_total"`
	MemoryUsed    uint64 `json:"mem_used"`
	MemoryLimit   uint64 `json:"mem_limit"`
	MemoryAlarm   bool   `json:"mem_alarm"`
	DiskFree      uint64 `json:"disk_free"`
	DiskFreeLimit uint64 `json:"disk_free_limit"`
	DiskAlarm     bool   `json:"disk_free_alarm"`
	// Checks divide each use by its total. Sockets are open files, and goroutines have no limit.
	Sockets         uint64 `json:"sockets_used"`
	SocketLimit     uint64 `json:"sockets_total"`
	Goroutines      uint64 `json:"proc_used"`
	NoLimit         uint64 `json:"proc_total"`
	Runnable        uint64 `json:"run_queue"`
	RabbitMQVersion string `json:"rabbitmq_version"`
}

func describeNode(member cluster.MemberStatus, n *stats.Node) nodeInfo {
	info := nodeInfo{Name: member.Name, Type: "disc", Running: n != nil, Drained: member.Draining, Partitions: []string{}}
	if n != nil {
		info.runningNode = &runningNode{
			Version: n.Version, PID: strconv.Itoa(n.PID), Uptime: n.Uptime.Milliseconds(), Processors: n.Processors,
			OpenFiles: n.OpenFiles, FileLimit: n.FileLimit,
			MemoryUsed: n.Usage.MemoryUsed, MemoryLimit: n.Usage.MemoryLimit, MemoryAlarm: n.Usage.MemoryAlarm,
			DiskFree: n.Usage.DiskFree, DiskFreeLimit: n.Usage.DiskFreeLimit, DiskAlarm: n.Usage.DiskAlarm,
			Sockets: n.Clients.Connections(), SocketLimit: n.FileLimit, Goroutines: n.Goroutines, NoLimit: math.MaxInt32, Runnable: n.Runnable,
			RabbitMQVersion: amqp.ImitatedVersion,
		}
	}
	return info
}

func (h clusterHandlers) describeNodes() (all []nodeInfo) {
	running := h.stats.Nodes.Now()
	for _, member := range h.cluster.Status().Members {
		all = append(all, describeNode(member, running[member.ID]))
	}
	return all
}

func (h clusterHandlers) listNodes(r *request) (answer, error) { return list(r, h.describeNodes()) }

func (h clusterHandlers) getNode(r *request) (answer, error) {
	return first(r, slices.DeleteFunc(h.describeNodes(), func(n nodeInfo) bool { return n.Name != r.name("node") }))
}

// nodeMemory has one figure under each name that agents look for. RabbitMQ's parts are those of Erlang.
type nodeMemory struct {
	Strategy string            `json:"strategy"`
	Total    map[string]uint64 `json:"total"`
}

func (h clusterHandlers) getNodeMemory(r *request) (answer, error) {
	for _, n := range h.describeNodes() {
		switch {
		case n.Name != r.name("node"):
		case !n.Running:
			return one(r, map[string]string{"memory": "not_available"})
		default:
			total := map[string]uint64{"rss": n.MemoryUsed, "allocated": n.MemoryUsed, "erlang": n.MemoryUsed}
			return one(r, map[string]nodeMemory{"memory": {"rss", total}})
		}
	}
	return answer{}, errNotFound
}
