package ctl

import "strings"

type command struct {
	// arguments is for people, and says how many it takes: one in brackets is optional, and ... repeats.
	arguments string
	run       func(*run) error
}

func (c command) takes(count int) bool {
	words := strings.Fields(c.arguments)
	return count >= len(words)-strings.Count(c.arguments, "[") && (count <= len(words) || strings.Contains(c.arguments, "..."))
}

const anyColumns = "[COLUMN...]"

var commands = map[string]command{
	"list_queues":                 {anyColumns, (*run).listQueues},
	"list_exchanges":              {anyColumns, (*run).listExchanges},
	"list_bindings":               {anyColumns, (*run).listBindings},
	"list_connections":            {anyColumns, (*run).listConnections},
	"list_channels":               {anyColumns, (*run).listChannels},
	"list_consumers":              {anyColumns, (*run).listConsumers},
	"purge_queue":                 {"QUEUE", (*run).purgeQueue},
	"delete_queue":                {"QUEUE", (*run).deleteQueue},
	"close_connection":            {"PID REASON", (*run).closeConnection},
	"close_all_connections":       {"REASON", (*run).closeAllConnections},
	"close_all_user_connections":  {"USER REASON", (*run).closeUserConnections},
	"list_users":                  {"", (*run).listUsers},
	"add_user":                    {"USER [PASSWORD]", (*run).addUser},
	"delete_user":                 {"USER", (*run).deleteUser},
	"change_password":             {"USER [PASSWORD]", (*run).changePassword},
	"clear_password":              {"USER", (*run).clearPassword},
	"authenticate_user":           {"USER [PASSWORD]", (*run).authenticateUser},
	"hash_password":               {"[PASSWORD]", (*run).hashPassword},
	"set_user_tags":               {"USER [TAG...]", (*run).setUserTags},
	"list_permissions":            {"", (*run).listPermissions},
	"list_user_permissions":       {"USER", (*run).listUserPermissions},
	"set_permissions":             {"USER CONFIGURE WRITE READ", (*run).setPermissions},
	"set_permissions_globally":    {"USER CONFIGURE WRITE READ", (*run).setPermissionsGlobally},
	"clear_permissions":           {"USER", (*run).clearPermissions},
	"list_topic_permissions":      {"", (*run).listTopicPermissions},
	"list_user_topic_permissions": {"USER", (*run).listUserTopicPermissions},
	"set_topic_permissions":       {"USER EXCHANGE WRITE READ", (*run).setTopicPermissions},
	"clear_topic_permissions":     {"USER [EXCHANGE]", (*run).clearTopicPermissions},
	"list_vhosts":                 {anyColumns, (*run).listVHosts},
	"add_vhost":                   {"VHOST", (*run).addVHost},
	"update_vhost_metadata":       {"VHOST", (*run).updateVHost},
	"delete_vhost":                {"VHOST", (*run).deleteVHost},
	"trace_off":                   {"", (*run).traceOff},
	"list_vhost_limits":           {"", (*run).listVHostLimits},
	"set_vhost_limits":            {"JSON", (*run).setVHostLimits},
	"clear_vhost_limits":          {"", (*run).clearVHostLimits},
	"list_user_limits":            {"", (*run).listUserLimits},
	"set_user_limits":             {"USER JSON", (*run).setUserLimits},
	"clear_user_limits":           {"USER LIMIT", (*run).clearUserLimits},
	"list_policies":               {"", policies.list},
	"set_policy":                  {"NAME PATTERN JSON", policies.set},
	"clear_policy":                {"NAME", policies.clear},
	"list_operator_policies":      {"", operatorPolicies.list},
	"set_operator_policy":         {"NAME PATTERN JSON", operatorPolicies.set},
	"clear_operator_policy":       {"NAME", operatorPolicies.clear},
	"list_parameters":             {"", (*run).listParameters},
	"set_parameter":               {"COMPONENT NAME JSON", (*run).setParameter},
	"clear_parameter":             {"COMPONENT NAME", (*run).clearParameter},
	"list_global_parameters":      {"", (*run).listGlobalParameters},
	"set_global_parameter":        {"NAME JSON", (*run).setGlobalParameter},
	"clear_global_parameter":      {"NAME", (*run).clearGlobalParameter},
	"set_cluster_name":            {"NAME", (*run).setClusterName},
	"export_definitions":          {"FILE", (*run).exportDefinitions},
	"import_definitions":          {"[FILE]", (*run).importDefinitions},
	"list_feature_flags":          {anyColumns, (*run).listFeatureFlags},
	"enable_feature_flag":         {"FLAG", (*run).enableFeatureFlag},
	"status":                      {"", (*run).status},
	"cluster_status":              {"", (*run).clusterStatus},
	"version":                     {"", (*run).version},
	"server_version":              {"", (*run).serverVersion},
	"listeners":                   {"", (*run).listeners},
	"forget_cluster_node":         {"NODE", (*run).forgetNode},

	"ping":                             {"", (*run).ping},
	"wait":                             {"[PID_FILE]", (*run).awaitStartup},
	"await_startup":                    {"", (*run).awaitStartup},
	"await_online_nodes":               {"COUNT", (*run).awaitOnlineNodes},
	"is_running":                       {"", (*run).checkRunning},
	"check_running":                    {"", (*run).checkRunning},
	"node_health_check":                {"", (*run).checkRunning},
	"alarms":                           {"", (*run).alarms},
	"check_alarms":                     {"", (*run).checkAlarms},
	"check_local_alarms":               {"", (*run).checkLocalAlarms},
	"check_virtual_hosts":              {"", (*run).checkVHosts},
	"check_port_listener":              {"PORT", (*run).checkPort},
	"check_protocol_listener":          {"PROTOCOL", (*run).checkProtocol},
	"check_port_connectivity":          {"", (*run).checkConnectivity},
	"check_if_node_is_quorum_critical": {"", (*run).checkQuorumCritical},
	"await_online_quorum_plus_one":     {"", (*run).awaitQuorumPlusOne},
	"await_online_synchronized_mirror": {"", (*run).awaitQuorumPlusOne},
	"drain":                            {"", (*run).drain},
	"revive":                           {"", (*run).revive},
	"rebalance":                        {"[TYPE]", (*run).rebalance},
	"post_upgrade":                     {"", (*run).rebalance},

	"list":       {"[PATTERN]", (*run).listPlugins},
	"enable":     {"PLUGIN [PLUGIN...]", (*run).enablePlugins},
	"is_enabled": {"PLUGIN [PLUGIN...]", (*run).checkPlugins},
	"disable":    {"PLUGIN [PLUGIN...]", (*run).disablePlugins},
}

const (
	bySignal = "stop the process with SIGTERM, as a service manager does"
	bySize   = "set the policy key target-group-size, and replicas follow it"
)

// instead says what takes the place of a command that cannot be carried out.
var instead = map[string]string{
	"stop": bySignal, "shutdown": bySignal, "stop_app": bySignal, "start_app": "start the process",
	"join_cluster": "start the node with --join", "reset": "use `trefoil remove`, and then `trefoil reset`",
	"force_reset": "stop the node, and empty its data directory", "force_boot": "see `trefoil recover --help`",
	"add_member": bySize, "delete_member": bySize, "grow": bySize, "shrink": bySize,
	"set_vm_memory_high_watermark": "start the node with --memory-limit", "set_disk_free_limit": "start the node with --disk-free-limit",
	"set_log_level": "start the node with --log-level", "trace_on": "messages are not traced, but `trefoil browse` shows them",
	"eval": "there is no Erlang",
}
