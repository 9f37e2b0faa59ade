package ctl

import (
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
	"rabbitmq_event_exchange", "rabbitmq_auth_backend_oauth2",
}

func (r *run) listPlugins() error {
	text := strings.Join(r.args, "")
	pattern, err := regexp.Compile(text)
	if err != nil {
		return fail(usage, "%v", err)
	}
	r.banner(`Listing plugins with pattern "%s" ...`, map[bool]string{true: ".*", false: text}[text == ""])
	names := slices.DeleteFunc(slices.Sorted(slices.Values(builtIn)), func(name string) bool { return !pattern.MatchString(name) })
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

func (r *run) lacking() []string {
	return slices.DeleteFunc(slices.Clone(r.args), func(name string) bool { return slices.Contains(builtIn, name) })
}

func (r *run) enablePlugins() error {
	if lacking := r.lacking(); len(lacking) > 0 {
		return fail(software, "Trefoil has nothing like %s.", strings.Join(lacking, ", "))
	}
	return r.succeed(nil, "Plugin configuration unchanged.")
}

func (r *run) checkPlugins() error {
	if lacking := r.lacking(); len(lacking) > 0 {
		return fail(unavailable, "Trefoil has nothing like %s.", strings.Join(lacking, ", "))
	}
	return r.succeed(nil, each(r.args, func(name string) string { return "Plugin " + name + " is enabled" })...)
}

// disablePlugins succeeds for most, because a tool that enables a list disables all others. Those that open a port
// it cannot pass over, since the script would take the port for closed.
func (r *run) disablePlugins() error {
	for name, flag := range map[string]string{"rabbitmq_management": "--http", "rabbitmq_prometheus": "--metrics"} {
		if slices.Contains(r.args, name) {
			return fail(software, "%s is built in: to close its port, start the node with %s off.", name, flag)
		}
	}
	if len(r.lacking()) < len(r.args) {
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
