package ctl

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

var queueTable = table{
	shown: "name messages", streamed: true,
	fields: "durable auto_delete exclusive policy operator_policy type state consumers leader members online delivery_limit " +
		"messages_ready messages_unacknowledged messages_persistent messages_ram messages_delayed messages_parked " +
		"message_bytes message_bytes_ready message_bytes_unacknowledged " +
		// These say nothing of Trefoil, and stay empty, so that a monitoring script which names them goes on.
		"pid owner_pid exclusive_consumer_pid exclusive_consumer_tag memory consumer_utilisation consumer_capacity head_message_timestamp " +
		"messages_ready_ram messages_unacknowledged_ram message_bytes_ram message_bytes_persistent disk_reads disk_writes " +
		"slave_pids synchronised_slave_pids mirror_pids synchronised_mirror_pids",
	special: map[string]column{"arguments": fieldTable("arguments"), "effective_policy_definition": effectivePolicy},
}

func effectivePolicy(o object) cell {
	definition, _ := o["effective_policy_definition"].(map[string]any)
	keys := slices.Sorted(maps.Keys(definition))
	pairs := each(keys, func(key string) string { return fmt.Sprintf(`{<<"%s">>, %s}`, key, plain(definition[key])) })
	return cell{"[" + strings.Join(pairs, ", ") + "]", each(keys, func(key string) []any { return []any{key, definition[key]} })}
}

// inVHost lists a collection, which RabbitMQ takes for empty in a vhost that does not exist.
func (r *run) inVHost(collection string) func() ([]object, error) {
	return func() ([]object, error) {
		objects, err := r.list(collection, r.Vhost)
		return objects, orMissing(err, nil)
	}
}

func (r *run) listQueues() error {
	if _, _, err := queueTable.columns(r.args); err == nil {
		r.banner("Timeout: %s.0 seconds ...", strings.TrimSuffix(cmp.Or(r.Timeout, "60"), ".0"))
		r.banner("Listing queues for vhost %s ...", r.Vhost)
	}
	return r.show(queueTable, r.args, r.inVHost("queues"))
}

func (r *run) listExchanges() error {
	r.banner("Listing exchanges for vhost %s ...", r.Vhost)
	return r.show(table{
		shown: "name type", fields: "durable auto_delete internal policy", streamed: true, special: map[string]column{"arguments": fieldTable("arguments")},
	}, r.args, r.inVHost("exchanges"))
}

func (r *run) listBindings() error {
	r.banner("Listing bindings for vhost %s...", r.Vhost)
	return r.show(table{
		shown: "source_name source_kind destination_name destination_kind routing_key arguments", streamed: true,
		special: map[string]column{
			"source_name": field("source"), "source_kind": constant("exchange"), "destination_name": field("destination"),
			"destination_kind": field("destination_type"), "arguments": fieldTable("arguments"),
		},
	}, r.args, r.inVHost("bindings"))
}

func (r *run) purgeQueue() error {
	r.banner("Purging queue '%s' in vhost '%s' ...", r.args[0], r.Vhost)
	if err := r.allow("Purging", r.Vhost, r.args[0]); err != nil {
		return err
	}
	return r.succeed(orMissing(r.delete("queues", r.Vhost, r.args[0], "contents"), fail(badData, "Object (queue, stream, exchange, etc) was not found")))
}

func (r *run) deleteQueue() error {
	r.banner("Deleting queue '%s' on vhost '%s' ...", r.args[0], r.Vhost)
	q, err := r.get("queues", r.Vhost, r.args[0])
	if err == nil {
		err = r.allow("Deleting", r.Vhost, r.args[0])
	}
	if err == nil {
		_, err = r.Call(r.ctx, http.MethodDelete, r.Path("queues", r.Vhost, r.args[0])+fmt.Sprintf("?if-empty=%t&if-unused=%t", r.IfEmpty, r.IfUnused), nil)
	}
	return r.succeed(orMissing(err, fail(usage, "No such queue was found")), "Queue was successfully deleted with "+q.text("messages_ready")+" ready messages")
}

func (r *run) allow(deed, vhost string, queue ...string) error {
	if r.Yes {
		return nil
	}
	return r.Allow(r.ctx, deed, vhost, queue...)
}
