package ctl

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// probe needs no login, unless -n names a member, of which the node that is asked then has to tell.
func (r *run) probe(path string) error {
	if r.node != "" && r.Node != "" {
		_, err := r.get("healthchecks", "node", r.node)
		return err
	}
	return r.CallAs(r.ctx, "", "", path)
}

func (r *run) ping() error {
	r.banner("Will ping the node. This only checks if its process is running.")
	err := r.probe("/live")
	if err == nil && r.Formatter == "json" {
		return r.printJSON(object{"message": "Ping succeeded"})
	}
	return r.succeed(err, "Ping succeeded")
}

func (r *run) checkRunning() error {
	if err := r.probe("/ready"); err != nil {
		return err
	}
	r.banner("Checking if RabbitMQ is running on node %s ...", r.nodeName())
	return r.succeed(nil, fmt.Sprintf("RabbitMQ on node %s is fully booted and running", r.nodeName()))
}

func (r *run) awaitStartup() error {
	return r.succeed(r.await(5*time.Minute, func() error { return r.probe("/ready") }))
}

func (r *run) awaitOnlineNodes() error {
	wanted, err := strconv.Atoi(r.args[0])
	if err != nil {
		return fail(usage, "The count is %q, expected a number.", r.args[0])
	}
	return r.succeed(r.await(5*time.Minute, func() error {
		nodes, err := r.list("nodes")
		if running := len(slices.DeleteFunc(nodes, func(n object) bool { return n["running"] != true })); err == nil && running < wanted {
			err = fmt.Errorf("%d of %d nodes are online", running, wanted)
		}
		return err
	}))
}

func (r *run) alarms() error {
	r.banner("Asking node %s to report any known resource alarms ...", r.nodeName())
	nodes, err := r.list("nodes")
	if alarms := alarmsOf(nodes...); len(alarms) > 0 && r.Formatter == "json" {
		return r.printJSON(object{"result": "ok", "alarms": alarms})
	} else if len(alarms) > 0 {
		return r.succeed(err, each(alarms, describeAlarm)...)
	}
	return r.succeed(err, fmt.Sprintf("Node %s reported no alarms, local or clusterwide", r.node))
}

func (r *run) failOnAlarms(nodes []object, err error, otherwise string) error {
	if alarms := alarmsOf(nodes...); len(alarms) > 0 {
		return fail(unavailable, "%s", strings.Join(each(alarms, describeAlarm), "; "))
	}
	return r.succeed(err, fmt.Sprintf("Node %s reported %s", r.node, otherwise))
}

func (r *run) checkAlarms() error {
	r.banner("Asking node %s to report any local resource alarms ...", r.nodeName())
	nodes, err := r.list("nodes")
	return r.failOnAlarms(nodes, err, "no alarms, local or clusterwide")
}

func (r *run) checkLocalAlarms() error {
	r.banner("Asking node %s to report any local resource alarms ...", r.nodeName())
	n, err := r.self()
	return r.failOnAlarms([]object{n}, err, "no local alarms")
}

func (r *run) checkVHosts() error {
	r.banner("Checking if all vhosts are running on node %s ...", r.nodeName())
	_, err := r.self()
	if err == nil {
		_, err = r.get("healthchecks", "node", r.node)
	}
	return r.succeed(err, fmt.Sprintf("Node %s reported all vhosts as running", r.node))
}

func (r *run) checkListener(kind, wanted string) error {
	listeners, err := r.listenersOf(r.nodeName())
	found := each(listeners, func(l object) string { return l.text(kind) })
	if err == nil && !slices.Contains(found, wanted) {
		err = fail(unavailable, "No listener for %s %s is active on node %s. Found: %s", kind, r.args[0], r.node, strings.Join(found, ", "))
	}
	return r.succeed(err, fmt.Sprintf("A listener for %s %s is running on node %s.", kind, r.args[0], r.node))
}

func (r *run) checkPort() error {
	r.banner("Asking node %s if there's an active listener on port %s ...", r.nodeName(), r.args[0])
	return r.checkListener("port", r.args[0])
}

var protocolAliases = map[string]string{
	"mqtts": "mqtt/ssl", "stomps": "stomp/ssl", "web-mqtt": "http/web-mqtt", "web-stomp": "http/web-stomp",
	"amqp091": "amqp", "amqp10": "amqp", "amqp1.0": "amqp", "amqp0-9-1": "amqp", "amqps": "amqp/ssl", "management": "http", "prometheus": "http/prometheus",
}

func (r *run) checkProtocol() error {
	r.banner("Asking node %s if there's an active listener for protocol %s ...", r.nodeName(), r.args[0])
	name := strings.ToLower(r.args[0])
	return r.checkListener("protocol", cmp.Or(protocolAliases[name], name))
}

// checkConnectivity is for a probe on the node's own machine, unless --address names it.
func (r *run) checkConnectivity() error {
	r.banner("Testing TCP connections to all active listeners on node %s ...", r.nodeName())
	listeners, err := r.listenersOf(r.nodeName())
	var ports []string
	for _, l := range listeners {
		if l["protocol"] == "clustering" || err != nil { // It would log a stranger.
			continue
		}
		var socket net.Conn
		if socket, err = new(net.Dialer).DialContext(r.ctx, "tcp", net.JoinHostPort(cmp.Or(r.Address, l.text("interface")), l.text("port"))); err == nil {
			ports, err = append(ports, l.text("port")), socket.Close()
		}
	}
	return r.succeed(err, fmt.Sprintf("Successfully connected to ports %s on node %s", strings.Join(ports, ", "), r.node))
}

// spared returns nil if the cluster and every queue would go on without the node. That is no question for a single one.
func (r *run) spared() (single bool, err error) {
	status, err := decode[struct {
		Node   string
		Nodes  []object
		IfLost []struct{ Kind, Name string } `json:"if_lost"`
	}](r.Call(r.ctx, http.MethodGet, r.Path("status"), nil))
	r.node = cmp.Or(r.node, status.Node)
	for _, risk := range status.IfLost {
		if risk.Kind == "node" && risk.Name == r.node && len(status.Nodes) > 1 {
			err = fail(unavailable, "Node %s is critical for the majority of the cluster or of some queues: see `trefoil status`.", r.node)
		}
	}
	return len(status.Nodes) == 1, err
}

func (r *run) checkQuorumCritical() error {
	r.banner("Checking if node %s is critical for quorum of any queues/streams ...", r.nodeName())
	single, err := r.spared()
	if single {
		return r.succeed(err, fmt.Sprintf("Node %s seems to be the only one in a single node cluster, the check does not apply", r.node))
	}
	return r.succeed(err, fmt.Sprintf("Node %s reported no queues/streams with minimum quorum", r.node))
}

func (r *run) awaitQuorumPlusOne() error {
	r.banner("Will wait for a quorum + 1 of nodes to be online for all quorum queues and streams for %s seconds...", cmp.Or(r.Timeout, "120"))
	var single bool
	err := r.await(2*time.Minute, func() (err error) {
		single, err = r.spared()
		return err
	})
	if single {
		return r.succeed(err, "Target node seems to be the only one in a single node cluster, the command does not apply")
	}
	return r.succeed(err)
}
