package ctl

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// rabbitVersion is the RabbitMQ whose tools these are.
const rabbitVersion = "4.2.5"

// builtIn are the plugins whose work Trefoil does.
var builtIn = []string{
	"rabbitmq_consistent_hash_exchange", "rabbitmq_delayed_message_exchange", "rabbitmq_auth_mechanism_ssl",
	"rabbitmq_federation", "rabbitmq_federation_management", "rabbitmq_management", "rabbitmq_management_agent",
	"rabbitmq_message_deduplication", "rabbitmq_prometheus", "rabbitmq_shovel", "rabbitmq_shovel_management",
	"rabbitmq_event_exchange", "rabbitmq_auth_backend_oauth2", "rabbitmq_stream_management",
}

// listening are those that are on only with a flag, and the protocols of their listeners.
var listening = map[string]struct{ flag, protocols string }{
	"rabbitmq_stream": {"--stream", "stream stream/ssl"}, "rabbitmq_mqtt": {"--mqtt", "mqtt mqtt/ssl"}, "rabbitmq_stomp": {"--stomp", "stomp stomp/ssl"},
	"rabbitmq_web_mqtt": {"--web-mqtt", "http/web-mqtt https/web-mqtt"}, "rabbitmq_web_stomp": {"--web-stomp", "http/web-stomp https/web-stomp"},
}

// plugins leaves out those that listen if the node cannot be asked.
func (r *run) plugins() []string {
	listeners, _ := r.listenersOf(r.nodeName())
	names := slices.Clone(builtIn)
	for name, plugin := range listening {
		if slices.ContainsFunc(listeners, func(l object) bool { return slices.Contains(strings.Fields(plugin.protocols), l.text("protocol")) }) {
			names = append(names, name)
		}
	}
	return names
}

func (r *run) listPlugins() error {
	text := strings.Join(r.args, "")
	pattern, err := regexp.Compile(text)
	if err != nil {
		return fail(usage, "%v", err)
	}
	r.banner(`Listing plugins with pattern "%s" ...`, map[bool]string{true: ".*", false: text}[text == ""])
	names := slices.DeleteFunc(slices.Sorted(slices.Values(r.plugins())), func(name string) bool { return !pattern.MatchString(name) })
	if r.Formatter == "json" {
		return r.printJSON(object{"status": "running", "plugins": each(names, func(name string) object {
			return object{"name": name, "version": rabbitVersion, "enabled": "enabled", "running": true}
		})})
	}
	for _, name := range names {
		if !r.Minimal {
			name = fmt.Sprintf("[E*] %-33s %s", name, rabbitVersion)
		}
		fmt.Fprintln(r.Out, name)
	}
	return nil
}

// requirePlugins fails with a status unless all that are named are on.
func (r *run) requirePlugins(status int) error {
	on := r.plugins()
	lacking := slices.DeleteFunc(slices.Clone(r.args), func(name string) bool { return slices.Contains(on, name) })
	for _, name := range lacking {
		if plugin, known := listening[name]; known {
			return fail(status, "%s is built in, and off: start the node with %s ADDR.", name, plugin.flag)
		}
	}
	if len(lacking) > 0 {
		return fail(status, "Trefoil has nothing like %s.", strings.Join(lacking, ", "))
	}
	return nil
}

func (r *run) enablePlugins() error {
	return r.succeed(r.requirePlugins(software), "Plugin configuration unchanged.")
}

func (r *run) checkPlugins() error {
	return r.succeed(r.requirePlugins(unavailable), each(r.args, func(name string) string { return "Plugin " + name + " is enabled" })...)
}

// disablePlugins succeeds for most, because a tool that enables a list disables all others. Those that open a port
// it cannot pass over, since the script would take the port for closed.
func (r *run) disablePlugins() error {
	on := r.plugins()
	asked := slices.DeleteFunc(slices.Clone(r.args), func(name string) bool { return !slices.Contains(on, name) })
	for _, name := range asked {
		if flag := cmp.Or(map[string]string{"rabbitmq_management": "--http", "rabbitmq_prometheus": "--metrics"}[name], listening[name].flag); flag != "" {
			return fail(software, "%s is built in: to close its port, start the node with %s off.", name, flag)
		}
	}
	if len(asked) > 0 {
		fmt.Fprintln(r.Err, "What is built in stays, and does nothing unless it is used.")
	}
	return r.succeed(nil, "Plugin configuration unchanged.")
}

func (r *run) listFeatureFlags() error {
	r.banner("Listing feature flags ...")
	return r.show(table{shown: "name state", fields: "stability provided_by desc doc_url"}, r.args, r.all("feature-flags"))
}

func (r *run) enableFeatureFlag() error {
	flags, err := r.list("feature-flags")
	if r.args[0] == "all" {
		r.banner("Enabling all feature flags ...")
	} else if r.banner(`Enabling feature flag "%s" ...`, r.args[0]); err == nil && !slices.ContainsFunc(flags, func(f object) bool { return f.text("name") == r.args[0] }) {
		err = fail(unavailable, "This feature flag is not supported by Trefoil.")
	}
	return r.succeed(err)
}
