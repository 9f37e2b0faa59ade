package ctl

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"
)

// pidOf stands in for an Erlang process id. It has the same form, and is the same for the same name.
func pidOf(node, name string) column {
	return func(o object) cell {
		pid := fmt.Sprintf("<%s.1.%d.0>", o.text(node), crc32.ChecksumIEEE([]byte(o.text(name))))
		return cell{pid, pid}
	}
}

// host is a list of numbers in JSON, as Erlang has it.
func host(path string) column {
	return func(o object) cell {
		if address, err := netip.ParseAddr(o.text(path)); err == nil && address.Is4() {
			return cell{o.text(path), each(address.AsSlice(), func(b byte) int { return int(b) })}
		}
		return field(path)(o)
	}
}

func protocol(o object) cell {
	switch o.text("protocol") {
	case "AMQP 0-9-1":
		return cell{"{0,9,1}", []int{0, 9, 1}}
	case "AMQP 1-0":
		return cell{"{1,0}", []int{1, 0}}
	}
	return field("protocol")(o)
}

var connectionPID = pidOf("node", "name")

func (r *run) all(names ...string) func() ([]object, error) {
	return func() ([]object, error) { return r.list(names...) }
}

func (r *run) listConnections() error {
	r.banner("Listing connections ...")
	return r.show(table{
		shown: "user peer_host peer_port state", streamed: true,
		fields: "name node port vhost channels channel_max frame_max timeout auth_mechanism connected_at recv_oct send_oct recv_cnt send_cnt send_pend " +
			"ssl ssl_protocol ssl_cipher ssl_key_exchange ssl_hash peer_cert_subject peer_cert_issuer peer_cert_validity",
		special: map[string]column{
			"pid": connectionPID, "host": host("host"), "peer_host": host("peer_host"), "protocol": protocol, "client_properties": fieldTable("client_properties"),
		},
	}, r.args, r.all("connections"))
}

func (r *run) listChannels() error {
	r.banner("Listing channels ...")
	return r.show(table{
		shown: "pid user consumer_count messages_unacknowledged", streamed: true,
		fields:  "name number vhost state confirm transactional prefetch_count global_prefetch_count messages_unconfirmed messages_uncommitted acks_uncommitted",
		special: map[string]column{"pid": pidOf("node", "name"), "connection": pidOf("node", "connection_details.name")},
	}, r.args, r.all("channels"))
}

func (r *run) listConsumers() error {
	r.banner("Listing consumers in vhost %s ...", r.Vhost)
	return r.show(table{
		shown: "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments", fields: "activity_status", streamed: true,
		special: map[string]column{
			"queue_name": field("queue.name"), "channel_pid": pidOf("channel_details.node", "channel_details.name"), "arguments": fieldTable("arguments"),
		},
	}, r.args, r.inVHost("consumers"))
}

// closeWhere returns how many connections it has closed.
func (r *run) closeWhere(chosen func(object) bool) (int, error) {
	connections, err := r.list("connections")
	connections = slices.DeleteFunc(connections, func(c object) bool { return !chosen(c) })
	for i := 0; err == nil && i < len(connections); i++ {
		err = r.delete("connections", connections[i].text("name"))
	}
	return len(connections), err
}

func (r *run) closeConnection() error {
	r.banner("Closing connection %s, reason: %s...", r.args[0], r.args[1])
	_, err := r.closeWhere(func(c object) bool { return connectionPID(c).text == strings.TrimSpace(r.args[0]) })
	return r.succeed(err)
}

func (r *run) closeAllConnections() error {
	if r.Global {
		r.banner("Closing all connections to node %s (across all vhosts), reason: %s...", r.nodeName(), r.args[0])
	} else {
		r.banner("Closing all connections in vhost %s, reason: %s...", r.Vhost, r.args[0])
	}
	closed, err := r.closeWhere(func(c object) bool {
		return r.Global && c.text("node") == r.nodeName() || !r.Global && c.text("vhost") == r.Vhost
	})
	return r.succeed(err, fmt.Sprintf("Closed %d connections", closed))
}

func (r *run) closeUserConnections() error {
	r.banner("Closing connections of user %s, reason: %s...", r.args[0], r.args[1])
	return r.succeed(r.delete("connections", "username", r.args[0]))
}
