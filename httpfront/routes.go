package httpfront

import (
	"net/http/pprof"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/auth"
)

// route is one method and path. Besides the role, a path with {vhost} needs a permission in that
// vhost, unless the user is an administrator.
type route struct {
	pattern string
	role    auth.Role
	handle  handler
}

// needsNoLease reports whether the route tells of nothing but health and the node's own state.
func (r route) needsNoLease() bool {
	return slices.ContainsFunc([]string{
		"GET /api/health", "GET /api/aliveness-test/", "GET /api/status", "GET /api/pulse", "GET /api/nodes",
		"GET /api/whoami", "GET /api/version", "GET /debug/pprof/",
	}, func(prefix string) bool { return strings.HasPrefix(r.pattern, prefix) })
}

// routes lists the API. The first that matches wins, so fixed words stand before placeholders.
func (a *API) routes() []route {
	const (
		management    = auth.Management
		policymaker   = auth.Policymaker
		monitoring    = auth.Monitoring
		administrator = auth.Administrator
	)
	policies, operatorPolicies := policyHandlers{a, false}, policyHandlers{a, true}
	return []route{
		{"GET /api/overview", management, a.getOverview},
		{"GET /api/status", monitoring, a.getStatus},
		{"GET /api/pulse", management, a.getPulse},
		{"GET /api/whoami", management, a.whoAmI},
		{"GET /api/version", management, getVersion},
		{"GET /api/nodes", monitoring, a.listNodes},
		{"GET /api/nodes/{node}", monitoring, a.getNode},
		{"GET /api/nodes/{node}/memory", monitoring, a.getNodeMemory},
		{"GET /api/cluster-name", management, a.getClusterName},
		{"PUT /api/cluster-name", administrator, a.putClusterName},

		{"GET /api/connections", management, a.listConnections},
		{"GET /api/connections/username/{user}", management, a.listConnectionsOfUser},
		{"DELETE /api/connections/username/{user}", management, a.closeConnectionsOfUser},
		{"GET /api/connections/{connection}", management, a.getConnection},
		{"DELETE /api/connections/{connection}", management, a.closeConnection},
		{"GET /api/connections/{connection}/channels", management, a.listChannelsOfConnection},
		{"GET /api/channels", management, a.listChannels},
		{"GET /api/channels/{channel}", management, a.getChannel},
		{"GET /api/consumers", management, a.listConsumers},
		{"GET /api/consumers/{vhost}", management, a.listConsumers},

		{"GET /api/exchanges", management, a.listExchanges},
		{"GET /api/exchanges/{vhost}", management, a.listExchanges},
		{"GET /api/exchanges/{vhost}/{exchange}", management, a.getExchange},
		{"PUT /api/exchanges/{vhost}/{exchange}", management, a.putExchange},
		{"DELETE /api/exchanges/{vhost}/{exchange}", management, a.deleteExchange},
		{"GET /api/exchanges/{vhost}/{exchange}/bindings/source", management, a.listBindingsFromExchange},
		{"GET /api/exchanges/{vhost}/{exchange}/bindings/destination", management, a.listBindingsToExchange},
		{"POST /api/exchanges/{vhost}/{exchange}/publish", management, a.publish},
		{"POST /api/exchanges/{vhost}/{exchange}/explain", management, a.explainRoute},

		{"GET /api/queues", management, a.listQueues},
		{"GET /api/queues/{vhost}", management, a.listQueues},
		{"GET /api/queues/{vhost}/{queue}", management, a.getQueue},
		{"PUT /api/queues/{vhost}/{queue}", management, a.putQueue},
		{"DELETE /api/queues/{vhost}/{queue}", management, a.deleteQueue},
		{"GET /api/queues/{vhost}/{queue}/bindings", management, a.listBindingsToQueue},
		{"DELETE /api/queues/{vhost}/{queue}/contents", management, a.purgeQueue},
		{"POST /api/queues/{vhost}/{queue}/get", management, a.takeMessages},
		{"GET /api/queues/{vhost}/{queue}/messages", management, a.browseMessages},
		{"POST /api/queues/{vhost}/{queue}/count", management, a.countMessages},
		{"POST /api/queues/{vhost}/{queue}/remove", management, a.removeMessages},
		{"POST /api/queues/{vhost}/{queue}/replay", management, a.replayMessages},
		{"PUT /api/queues/{vhost}/{queue}/accept-loss", administrator, a.acceptLossOfQueue},
		{"PUT /api/accept-loss", administrator, a.acceptAllLosses},

		{"GET /api/discarded", management, a.getDiscarded},
		{"GET /api/discarded/{vhost}", management, a.getDiscarded},

		{"GET /api/bindings", management, a.listBindings},
		{"GET /api/bindings/{vhost}", management, a.listBindings},
		{"GET /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}", management, a.listBindingsBetween},
		{"POST /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}", management, a.postBinding},
		{"GET /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", management, a.getBinding},
		{"DELETE /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", management, a.deleteBinding},

		{"GET /api/vhosts", management, a.listVHosts},
		{"GET /api/vhosts/{vhost}", administrator, a.getVHost},
		{"PUT /api/vhosts/{name}", administrator, a.putVHost},
		{"DELETE /api/vhosts/{vhost}", administrator, a.deleteVHost},
		{"POST /api/vhosts/{vhost}/deletion/protection", administrator, a.protectVHost},
		{"DELETE /api/vhosts/{vhost}/deletion/protection", administrator, a.protectVHost},
		{"GET /api/vhosts/{vhost}/connections", management, a.listConnections},
		{"GET /api/vhosts/{vhost}/channels", management, a.listChannels},
		{"GET /api/vhosts/{vhost}/permissions", administrator, a.listPermissions},
		{"GET /api/vhosts/{vhost}/topic-permissions", administrator, a.listTopicPermissions},
		{"GET /api/vhost-limits", management, a.listVHostLimits},
		{"GET /api/vhost-limits/{vhost}", management, a.listVHostLimits},
		{"PUT /api/vhost-limits/{vhost}/{limit}", administrator, a.setLimit},
		{"DELETE /api/vhost-limits/{vhost}/{limit}", administrator, a.clearLimit},

		{"GET /api/users", administrator, a.listUsers},
		{"GET /api/users/without-permissions", administrator, a.listUsersWithoutPermissions},
		{"POST /api/users/bulk-delete", administrator, a.deleteUsers},
		{"GET /api/users/{user}", administrator, a.getUser},
		{"PUT /api/users/{user}", administrator, a.putUser},
		{"DELETE /api/users/{user}", administrator, a.deleteUser},
		{"GET /api/users/{user}/permissions", administrator, a.listPermissions},
		{"GET /api/users/{user}/topic-permissions", administrator, a.listTopicPermissions},
		{"GET /api/user-limits", management, a.listUserLimits},
		{"GET /api/user-limits/{user}", management, a.listUserLimits},
		{"PUT /api/user-limits/{user}/{limit}", administrator, a.setLimit},
		{"DELETE /api/user-limits/{user}/{limit}", administrator, a.clearLimit},

		{"GET /api/permissions", administrator, a.listPermissions},
		{"GET /api/permissions/{vhost}/{user}", administrator, a.getPermission},
		{"PUT /api/permissions/{in}/{user}", administrator, a.putPermission},
		{"DELETE /api/permissions/{vhost}/{user}", administrator, a.deletePermission},
		{"GET /api/topic-permissions", administrator, a.listTopicPermissions},
		{"GET /api/topic-permissions/{vhost}/{user}", administrator, a.getTopicPermissions},
		{"PUT /api/topic-permissions/{in}/{user}", administrator, a.putTopicPermission},
		{"DELETE /api/topic-permissions/{vhost}/{user}", administrator, a.deleteTopicPermissions},
		{"DELETE /api/topic-permissions/{vhost}/{user}/{exchange}", administrator, a.deleteTopicPermissions},

		{"GET /api/policies", management, policies.list},
		{"GET /api/policies/{vhost}", management, policies.list},
		{"GET /api/policies/{vhost}/{name}", policymaker, policies.get},
		{"PUT /api/policies/{vhost}/{name}", policymaker, policies.put},
		{"DELETE /api/policies/{vhost}/{name}", policymaker, policies.delete},
		{"GET /api/operator-policies", management, operatorPolicies.list},
		{"GET /api/operator-policies/{vhost}", management, operatorPolicies.list},
		{"GET /api/operator-policies/{vhost}/{name}", administrator, operatorPolicies.get},
		{"PUT /api/operator-policies/{vhost}/{name}", administrator, operatorPolicies.put},
		{"DELETE /api/operator-policies/{vhost}/{name}", administrator, operatorPolicies.delete},

		{"GET /api/parameters", policymaker, a.listParameters},
		{"GET /api/parameters/{component}", policymaker, a.listParameters},
		{"GET /api/parameters/{component}/{vhost}", policymaker, a.listParameters},
		{"GET /api/parameters/{component}/{vhost}/{name}", policymaker, a.getParameter},
		{"PUT /api/parameters/{component}/{vhost}/{name}", policymaker, a.putParameter},
		{"DELETE /api/parameters/{component}/{vhost}/{name}", policymaker, a.deleteParameter},
		{"GET /api/global-parameters", policymaker, a.listGlobalParameters},
		{"GET /api/global-parameters/{name}", policymaker, a.getGlobalParameter},
		{"PUT /api/global-parameters/{name}", policymaker, a.putGlobalParameter},
		{"DELETE /api/global-parameters/{name}", policymaker, a.deleteGlobalParameter},

		{"GET /api/definitions", administrator, a.exportDefinitions},
		{"POST /api/definitions", administrator, a.importDefinitions},
		{"GET /api/definitions/{vhost}", administrator, a.exportDefinitions},
		{"POST /api/definitions/{vhost}", administrator, a.importDefinitions},

		{"GET /api/health/checks/is-in-service", anyone, a.checkReady},
		{"GET /api/health/checks/ready-to-serve-clients", anyone, a.checkReady},
		{"GET /api/health/checks/alarms", management, a.checkAlarms},
		{"GET /api/health/checks/local-alarms", management, a.checkLocalAlarms},
		{"GET /api/health/checks/virtual-hosts", management, a.checkLease},
		{"GET /api/health/checks/node-is-quorum-critical", management, a.checkQuorumCritical},
		{"GET /api/health/checks/port-listener/{port}", management, a.checkPort},
		{"GET /api/health/checks/protocol-listener/{protocols}", management, a.checkProtocols},
		{"GET /api/health/checks/certificate-expiration/{within}/{unit}", management, a.checkCertificate},
		{"GET /api/health/checks/metadata-store/initialized/*", management, a.checkLease},
		{"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", management, a.checkLeaders},
		{"GET /api/healthchecks/node", management, a.checkReady},
		{"GET /api/healthchecks/node/{node}", monitoring, a.checkNode},
		{"GET /api/aliveness-test/{vhost}", management, a.checkLease},

		{"GET /api/feature-flags", management, listFeatureFlags},
		{"GET /api/deprecated-features", management, listDeprecatedFeatures},
		{"* /api/shovels/*", management, unsupported(shovels)},
		{"* /api/federation-links/*", management, unsupported(federation)},
		{"* /api/stream/*", management, unsupported(streams)},

		{"GET /debug/pprof/profile", administrator, plain(pprof.Profile)},
		{"GET /debug/pprof/trace", administrator, plain(pprof.Trace)},
		{"GET /debug/pprof/*", administrator, plain(pprof.Index)},
	}
}
