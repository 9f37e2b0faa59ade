package httpfront

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/routing"
)

// healthHandlers serves the health checks.
type healthHandlers struct {
	table             *routing.Table
	stats             *stats.Collector
	cluster           Cluster
	ready             func() error
	certificateExpiry func() time.Time
}

// checkResult is the answer of a health check. Each check fills in its own fields.
type checkResult struct {
	Status    string      `json:"status"`
	Reason    string      `json:"reason,omitempty"`
	Alarms    []alarmInfo `json:"alarms,omitempty"`
	Queues    []queueName `json:"queues,omitempty"`
	Port      uint16      `json:"port,omitempty"`
	Ports     []uint16    `json:"ports,omitempty"`
	Protocols []string    `json:"protocols,omitempty"`
	Missing   any         `json:"missing,omitempty"` // a port, or a list of protocols
}

type alarmInfo struct {
	Node     string `json:"node"`
	Resource string `json:"resource"`
}

// failIf answers 503 with the reason, or else 200.
func (v checkResult) failIf(failed bool, reason string) (answer, error) {
	if failed {
		v.Status, v.Reason = "failed", reason
		return answer{http.StatusServiceUnavailable, v}, nil
	}
	v.Status = "ok"
	return answer{http.StatusOK, v}, nil
}

func (h healthHandlers) checkReady(*request) (answer, error) {
	if err := h.ready(); err != nil {
		return checkResult{}.failIf(true, err.Error())
	}
	return checkResult{}.failIf(false, "")
}

// checkLease stands for the checks of vhosts, which work exactly when the node does.
func (h healthHandlers) checkLease(*request) (answer, error) {
	return checkResult{}.failIf(!h.cluster.Leased(), "this node cannot reach a majority of the cluster")
}

func (h healthHandlers) checkNode(r *request) (answer, error) {
	running := h.stats.Nodes.Now()
	for _, member := range h.table.Members() {
		if n := running[member.ID]; member.Name == r.name("node") {
			return checkResult{}.failIf(n == nil || !n.Leased, "the node does not answer, or cannot reach a majority of the cluster")
		}
	}
	return answer{}, errNotFound
}

func (h healthHandlers) checkLeaders(r *request) (answer, error) {
	var v checkResult
	var failed bool
	queues := h.stats.Queues.Now()
	for q := range h.table.Queues() {
		if queues.Of(q).State == stats.Running {
			continue
		}
		if failed = true; r.mayName(q.VHost) {
			v.Queues = append(v.Queues, queueName{text.Name(q.Name), text.Name(q.VHost)})
		}
	}
	return v.failIf(failed, "some queues have no majority of their replicas")
}

func (h healthHandlers) checkAlarms(*request) (answer, error) {
	return h.reportAlarms(h.stats.Nodes.Now(), "resource alarm(s) in effect in the cluster")
}

func (h healthHandlers) checkLocalAlarms(*request) (answer, error) {
	return h.reportAlarms(stats.Nodes{h.stats.Self(): h.stats.Local()}, "resource alarm(s) in effect on the node")
}

func (h healthHandlers) reportAlarms(nodes stats.Nodes, reason string) (answer, error) {
	var v checkResult
	for _, member := range h.table.Members() {
		n := nodes[member.ID]
		if n != nil && n.Usage.MemoryAlarm {
			v.Alarms = append(v.Alarms, alarmInfo{member.Name, "memory"})
		}
		if n != nil && n.Usage.DiskAlarm {
			v.Alarms = append(v.Alarms, alarmInfo{member.Name, "disk"})
		}
	}
	return v.failIf(v.Alarms != nil, reason)
}

// checkQuorumCritical fails if stopping this node would leave the catalog or a queue without a majority.
func (h healthHandlers) checkQuorumCritical(r *request) (answer, error) {
	view := h.cluster.Status()
	if len(view.Members) == 1 {
		return checkResult{Reason: "single node cluster"}.failIf(false, "")
	}
	var voters, otherVoters int
	for _, member := range view.Members {
		if member.Voter {
			if voters++; member.Reachable && member.ID != view.Self {
				otherVoters++
			}
		}
	}
	var v checkResult
	endangered, queues := otherVoters <= voters/2, h.stats.Queues.Now()
	for q := range h.table.Queues() {
		if online := queues.Of(q).Online; q.Exclusive() || !slices.Contains(online, view.Self) || len(online)-1 > len(q.Replicas)/2 {
			continue
		}
		if endangered = true; r.mayName(q.VHost) {
			v.Queues = append(v.Queues, queueName{text.Name(q.Name), text.Name(q.VHost)})
		}
	}
	return v.failIf(endangered, "the cluster or some of its queues would lose their majority if this node were stopped")
}

func (h healthHandlers) checkPort(r *request) (answer, error) {
	port, err := strconv.ParseUint(r.name("port"), 10, 16)
	if err != nil {
		return answer{}, badRequest("the port is %q, expected a number up to 65535", r.name("port"))
	}
	v := checkResult{Missing: port}
	for _, l := range describeListeners("", h.stats.Listeners()) {
		if l.Port == uint16(port) {
			return checkResult{Port: l.Port}.failIf(false, "")
		}
		v.Ports = append(v.Ports, l.Port)
	}
	return v.failIf(true, "No active listener")
}

// protocolAliases are the other names that RabbitMQ takes for the listeners that we have.
var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0-9-1": "amqp", "amqps": "amqp/ssl", "amqp091/ssl": "amqp/ssl",
	"mqtts": "mqtt/ssl", "mqtt+ssl": "mqtt/ssl", "mqtt+tls": "mqtt/ssl", "stomps": "stomp/ssl", "stomp+ssl": "stomp/ssl", "stomp+tls": "stomp/ssl",
	"web-mqtt": "http/web-mqtt", "web-stomp": "http/web-stomp", "web-mqtt/ssl": "https/web-mqtt", "web-stomp/ssl": "https/web-stomp",
	"streams": "stream", "stream+ssl": "stream/ssl", "stream+tls": "stream/ssl", "management": "http", "http_api": "http", "prometheus": "http/prometheus",
}

func (h healthHandlers) checkProtocols(r *request) (answer, error) {
	var v checkResult
	for _, l := range h.stats.Listeners() {
		v.Protocols = append(v.Protocols, l.Protocol)
	}
	var missing []string
	for name := range strings.SplitSeq(strings.ToLower(r.name("protocols")), ",") {
		if !slices.Contains(v.Protocols, name) && !slices.Contains(v.Protocols, protocolAliases[name]) {
			missing = append(missing, name)
			v.Missing = missing
		}
	}
	return v.failIf(missing != nil, "No active listener")
}

var daysIn = map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}

func (h healthHandlers) checkCertificate(r *request) (answer, error) {
	within, err := strconv.ParseUint(r.name("within"), 10, 16)
	days := daysIn[strings.ToLower(r.name("unit"))]
	if err != nil || days == 0 {
		return answer{}, badRequest("expected a number up to 65535, then days, weeks, months or years")
	}
	if h.certificateExpiry == nil {
		return checkResult{}.failIf(false, "")
	}
	expiry := h.certificateExpiry()
	return checkResult{}.failIf(expiry.Before(time.Now().AddDate(0, 0, int(within)*days)), "the certificate expires at "+expiry.UTC().Format(time.RFC3339))
}
