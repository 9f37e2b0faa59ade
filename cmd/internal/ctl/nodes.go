package ctl

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/secret"
)

func shortHost(name string) string {
	short, _, _ := strings.Cut(name[strings.Index(name, "@")+1:], ".")
	return short
}

// checkNode refuses a -n that names neither this machine nor a member, for the command may be meant for another cluster.
func (r *run) checkNode() (err error) {
	_, host, qualified := strings.Cut(r.Node, "@")
	own, _ := os.Hostname()
	if r.Node == "" || r.Node == "rabbit" || qualified && (secret.IsLoopback(host) || shortHost(host) == shortHost(own)) {
		return nil
	}
	r.node, err = r.member(r.Node)
	return err
}

// member finds a node by its name, or by the host in a name such as rabbit@host.
func (r *run) member(name string) (string, error) {
	nodes, err := r.list("nodes")
	names := each(nodes, func(n object) string { return n.text("name") })
	if err != nil || slices.Contains(names, name) {
		return name, err
	}
	if alike := slices.DeleteFunc(slices.Clone(names), func(other string) bool { return shortHost(other) != shortHost(name) }); len(alike) == 1 {
		return alike[0], nil
	}
	return "", fail(unavailable, "No node is named '%s' in the cluster at TREFOIL_NODE, whose members are %s.", name, strings.Join(names, ", "))
}

// nodeName is that of the member that the command is for, as far as the login lets it be known.
func (r *run) nodeName() string {
	if r.node == "" {
		overview, _ := r.get("overview") // Whatever needs the node says what is wrong.
		r.node = overview.text("node")
	}
	return r.node
}

func (r *run) self() (object, error) {
	if _, err := r.get("whoami"); err != nil {
		return nil, err
	}
	n, err := r.get("nodes", r.nodeName())
	if err == nil && n["running"] != true {
		err = fail(unavailable, "Node %s is not running.", r.node)
	}
	return n, err
}

func alarmsOf(nodes ...object) []object {
	alarms := []object{}
	for _, n := range nodes {
		for _, resource := range [][2]string{{"mem_alarm", "memory"}, {"disk_free_alarm", "disk"}} {
			if n[resource[0]] == true {
				alarms = append(alarms, object{"type": "resource_limit", "resource": resource[1], "node": n["name"]})
			}
		}
	}
	return alarms
}

func describeAlarm(a object) string {
	return map[any]string{"memory": "Memory", "disk": "Free disk space"}[a["resource"]] + " alarm on node " + a.text("node")
}

// listenersOf lists those of one node or, for "", of all.
func (r *run) listenersOf(node string) ([]object, error) {
	overview, err := r.get("overview")
	all, _ := overview["listeners"].([]any)
	listeners := []object{}
	for _, entry := range all {
		if l, _ := entry.(map[string]any); node == "" || l["node"] == node {
			listeners = append(listeners, object{"node": l["node"], "interface": l["ip_address"], "port": l["port"], "protocol": l["protocol"], "purpose": purposes[l["protocol"]]})
		}
	}
	return listeners, err
}

var purposes = map[any]string{
	"amqp": "AMQP 0-9-1 and AMQP 1.0", "amqp/ssl": "AMQP 0-9-1 and AMQP 1.0 over TLS", "http": "HTTP API", "https": "HTTP API over TLS (HTTPS)",
	"http/prometheus": "Prometheus exporter API over HTTP", "clustering": "inter-node communication",
}

func describeListener(l object) string {
	return fmt.Sprintf("Interface: %s, port: %s, protocol: %s, purpose: %s", l["interface"], l["port"], l["protocol"], l["purpose"])
}

func (r *run) listeners() error {
	r.banner("Asking node %s to report its protocol listeners ...", r.nodeName())
	listeners, err := r.listenersOf(r.nodeName())
	if err == nil && r.Formatter == "json" {
		return r.printJSON(object{"result": "ok", "node": r.node, "listeners": listeners})
	}
	return r.succeed(err, each(listeners, describeListener)...)
}

// section prints a heading and its lines, as RabbitMQ's reports do.
func (r *run) section(heading string, lines ...string) {
	if len(lines) == 0 {
		lines = []string{"(none)"}
	}
	fmt.Fprintf(r.Out, "%s\n\n%s\n\n", heading, strings.Join(each(lines, escape), "\n"))
}

func (r *run) status() error {
	n, err := r.self()
	if err != nil {
		return err
	}
	listeners, err := r.listenersOf(r.node)
	if err != nil {
		return err
	}
	milliseconds, _ := strconv.Atoi(n.text("uptime"))
	pid, _ := strconv.Atoi(n.text("os_pid"))
	if r.Formatter == "json" {
		return r.printJSON(object{
			"pid": pid, "uptime": milliseconds / 1000, "is_under_maintenance": n["being_drained"], "rabbitmq_version": rabbitVersion,
			"product_name": "Trefoil", "product_version": n["trefoil_version"], "active_plugins": builtIn, "alarms": alarmsOf(n), "listeners": listeners,
			"memory": object{"total": object{"rss": n["mem_used"]}}, "vm_memory_high_watermark_limit": n["mem_limit"],
			"disk_free": n["disk_free"], "disk_free_limit": n["disk_free_limit"],
			"file_descriptors": object{"total_used": n["fd_used"], "total_limit": n["fd_total"]},
		})
	}
	r.banner("Status of node %s ...", r.node)
	r.section("Runtime", fmt.Sprint("OS PID: ", pid), fmt.Sprint("Uptime (seconds): ", milliseconds/1000), "Is under maintenance?: "+n.text("being_drained"),
		"Product name: Trefoil", "Product version: "+n.text("trefoil_version"), "RabbitMQ version: "+rabbitVersion, "Node name: "+r.node)
	r.section("Alarms", each(alarmsOf(n), describeAlarm)...)
	r.section("Listeners", each(listeners, describeListener)...)
	return nil
}

func (r *run) clusterStatus() error {
	nodes, err := r.list("nodes")
	if err != nil {
		return err
	}
	name, err := r.get("cluster-name")
	if err != nil {
		return err
	}
	members, running, states := []string{}, []string{}, []string{}
	maintenance, versions := object{}, object{}
	for _, n := range nodes {
		if members = append(members, n.text("name")); n["running"] != true {
			continue
		}
		state := map[any]string{true: "under maintenance", false: "not under maintenance"}[n["being_drained"]]
		running, states = append(running, n.text("name")), append(states, fmt.Sprintf("Node: %s, status: %s", n["name"], state))
		maintenance[n.text("name")], versions[n.text("name")] = state, object{"rabbitmq_name": "Trefoil", "rabbitmq_version": rabbitVersion}
	}
	if r.Formatter == "json" {
		return r.printJSON(object{
			"cluster_name": name["name"], "disk_nodes": members, "ram_nodes": []string{}, "running_nodes": running,
			"alarms": alarmsOf(nodes...), "partitions": object{}, "maintenance_status": maintenance, "versions": versions,
		})
	}
	r.banner("Cluster status of node %s ...", r.nodeName())
	r.section("Basics", "Cluster name: "+name.text("name"))
	r.section("Disk Nodes", members...)
	r.section("Running Nodes", running...)
	r.section("Maintenance status", states...)
	r.section("Alarms", each(alarmsOf(nodes...), describeAlarm)...)
	r.section("Network Partitions")
	return nil
}

func (r *run) version() error { return r.succeed(nil, rabbitVersion) }

func (r *run) serverVersion() error {
	r.banner("Asking node %s for its RabbitMQ version...", r.nodeName())
	n, err := r.self()
	return r.succeed(err, n.text("rabbitmq_version"))
}

func (r *run) operate(verb string) error {
	if _, err := r.self(); err != nil {
		return err
	}
	return r.succeed(r.Operate(r.ctx, verb, r.node))
}

func (r *run) drain() error {
	r.banner("Will put node %s into maintenance mode.", r.nodeName())
	return r.operate("drain")
}

func (r *run) revive() error {
	r.banner("Will put node %s back into regular operating mode.", r.nodeName())
	return r.operate("resume")
}

func (r *run) forgetNode() error {
	name, err := r.member(r.args[0])
	if err != nil {
		return err
	}
	r.banner("Removing node %s from the cluster", name)
	return r.succeed(r.Operate(r.ctx, "remove", name))
}

func (r *run) rebalance() error {
	_, err := r.self()
	return r.succeed(err, "Trefoil spreads the leaders of its queues by itself.")
}
