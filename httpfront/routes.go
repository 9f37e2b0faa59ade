package httpfront

import (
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
		"GET /api/whoami", "GET /api/version", "GET /api/sign-on", "POST /api/sign-on", "GET /debug/pprof/",
	}, func(prefix string) bool { return strings.HasPrefix(r.pattern, prefix) })
}

// routes lists the API. The first that matches wins, so fixed words stand before placeholders.
func routes(c Config) []route {
	const (
		management    = auth.Management
		policymaker   = auth.Policymaker
		monitoring    = auth.Monitoring
		administrator = auth.Administrator
	)
	policies, operatorPolicies := policyHandlers{c.Table, c.Logger, false}, policyHandlers{c.Table, c.Logger, true}
	exchanges := routingHandlers{c.Table, c.Stats}
	queues := queueHandlers{c.Table, c.Stats, c.Losses}
	messages := messageHandlers{c.Broker, c.Stats}
	clients := clientHandlers{c.Table, c.Stats}
	users := userHandlers{c.Table}
	settings := settingHandlers{c.Table, c.Stats, c.Cluster, c.Logger, operatorPolicies}
	backups := backupHandlers{c.Table, c.Stats, c.Broker}
	links := linkHandlers{c.Table, c.Stats}
	health := healthHandlers{c.Table, c.Stats, c.Cluster, c.Ready, c.CertificateExpiry}
	nodes := clusterHandlers{c.Table, c.Stats, c.Cluster, c.Disk, c.ClockOffset, c.Version}
	signOn := signOnHandlers{c.OAuth, c.Logger}
	return []route{
		{"GET /api/overview", management, nodes.getOverview},
		{"GET /api/status", monitoring, nodes.getStatus},
		{"GET /api/trouble", management, nodes.getTrouble},
		{"GET /api/pulse", management, nodes.getPulse},
		{"GET /api/events", management, eventHandlers{c.Events}.listEvents},
		{"GET /api/whoami", management, users.whoAmI},
		{"GET /api/sign-on", anyone, signOn.getSignOn},
		{"POST /api/sign-on", anyone, signOn.signOn},
		{"GET /api/version", management, getVersion},
		{"GET /api/nodes", monitoring, nodes.listNodes},
		{"GET /api/nodes/{node}", monitoring, nodes.getNode},
		{"GET /api/nodes/{node}/memory", monitoring, nodes.getNodeMemory},
		{"GET /api/cluster-name", management, settings.getClusterName},
		{"PUT /api/cluster-name", administrator, settings.putClusterName},

		{"GET /api/connections", management, clients.listConnections},
		{"GET /api/connections/username/{user}", management, clients.listConnectionsOfUser},
		{"DELETE /api/connections/username/{user}", management, clients.closeConnectionsOfUser},
		{"GET /api/connections/{connection}", management, clients.getConnection},
		{"DELETE /api/connections/{connection}", management, clients.closeConnection},
		{"GET /api/connections/{connection}/channels", management, clients.listChannelsOfConnection},
		{"GET /api/channels", management, clients.listChannels},
		{"GET /api/channels/{channel}", management, clients.getChannel},
		{"GET /api/consumers", management, clients.listConsumers},
		{"GET /api/consumers/{vhost}", management, clients.listConsumers},

		{"GET /api/exchanges", management, exchanges.listExchanges},
		{"GET /api/exchanges/{vhost}", management, exchanges.listExchanges},
		{"GET /api/exchanges/{vhost}/{exchange}", management, exchanges.getExchange},
		{"PUT /api/exchanges/{vhost}/{exchange}", management, exchanges.putExchange},
		{"DELETE /api/exchanges/{vhost}/{exchange}", management, exchanges.deleteExchange},
		{"GET /api/exchanges/{vhost}/{exchange}/bindings/source", management, exchanges.listBindingsFromExchange},
		{"GET /api/exchanges/{vhost}/{exchange}/bindings/destination", management, exchanges.listBindingsToExchange},
		{"POST /api/exchanges/{vhost}/{exchange}/publish", management, messages.publish},
		{"POST /api/exchanges/{vhost}/{exchange}/explain", management, messages.explainRoute},

		{"GET /api/queues", management, queues.listQueues},
		{"GET /api/queues/{vhost}", management, queues.listQueues},
		{"GET /api/queues/{vhost}/{queue}", management, queues.getQueue},
		{"PUT /api/queues/{vhost}/{queue}", management, queues.putQueue},
		{"DELETE /api/queues/{vhost}/{queue}", management, queues.deleteQueue},
		{"GET /api/queues/{vhost}/{queue}/bindings", management, exchanges.listBindingsToQueue},
		{"DELETE /api/queues/{vhost}/{queue}/contents", management, queues.purgeQueue},
		{"POST /api/queues/{vhost}/{queue}/pause", management, queues.pauseQueue},
		{"DELETE /api/queues/{vhost}/{queue}/pause", management, queues.pauseQueue},
		{"POST /api/queues/{vhost}/{queue}/deletion/protection", administrator, queues.protectQueue},
		{"DELETE /api/queues/{vhost}/{queue}/deletion/protection", administrator, queues.protectQueue},
		{"POST /api/queues/{vhost}/{queue}/get", management, messages.takeMessages},
		{"GET /api/queues/{vhost}/{queue}/messages", management, messages.browseMessages},
		{"POST /api/queues/{vhost}/{queue}/load", administrator, messages.loadMessages},
		{"GET /api/queues/{vhost}/{queue}/keys", management, queues.getLines},
		{"POST /api/queues/{vhost}/{queue}/count", management, messages.countMessages},
		{"POST /api/queues/{vhost}/{queue}/remove", management, messages.removeMessages},
		{"POST /api/queues/{vhost}/{queue}/replay", management, messages.replayMessages},
		{"PUT /api/queues/{vhost}/{queue}/accept-loss", administrator, queues.acceptLossOfQueue},
		{"PUT /api/accept-loss", administrator, queues.acceptAllLosses},

		{"GET /api/discarded", management, nodes.getDiscarded},
		{"GET /api/discarded/{vhost}", management, nodes.getDiscarded},

		{"GET /api/bindings", management, exchanges.listBindings},
		{"GET /api/bindings/{vhost}", management, exchanges.listBindings},
		{"GET /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}", management, exchanges.listBindingsBetween},
		{"POST /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}", management, exchanges.postBinding},
		{"GET /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", management, exchanges.getBinding},
		{"DELETE /api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", management, exchanges.deleteBinding},

		{"GET /api/vhosts", management, settings.listVHosts},
		{"GET /api/vhosts/{vhost}", administrator, settings.getVHost},
		{"PUT /api/vhosts/{name}", administrator, settings.putVHost},
		{"DELETE /api/vhosts/{vhost}", administrator, settings.deleteVHost},
		{"POST /api/vhosts/{vhost}/deletion/protection", administrator, settings.protectVHost},
		{"DELETE /api/vhosts/{vhost}/deletion/protection", administrator, settings.protectVHost},
		{"GET /api/vhosts/{vhost}/connections", management, clients.listConnections},
		{"GET /api/vhosts/{vhost}/channels", management, clients.listChannels},
		{"GET /api/vhosts/{vhost}/permissions", administrator, users.listPermissions},
		{"GET /api/vhosts/{vhost}/topic-permissions", administrator, users.listTopicPermissions},
		{"GET /api/vhost-limits", management, users.listVHostLimits},
		{"GET /api/vhost-limits/{vhost}", management, users.listVHostLimits},
		{"PUT /api/vhost-limits/{vhost}/{limit}", administrator, users.setLimit},
		{"DELETE /api/vhost-limits/{vhost}/{limit}", administrator, users.clearLimit},

		{"GET /api/users", administrator, users.listUsers},
		{"GET /api/users/without-permissions", administrator, users.listUsersWithoutPermissions},
		{"POST /api/users/bulk-delete", administrator, users.deleteUsers},
		{"GET /api/users/{user}", administrator, users.getUser},
		{"PUT /api/users/{user}", administrator, users.putUser},
		{"DELETE /api/users/{user}", administrator, users.deleteUser},
		{"POST /api/users/{user}/rotation", administrator, users.rotatePassword},
		{"GET /api/users/{user}/rotation", administrator, clients.listOldPasswordUses},
		{"DELETE /api/users/{user}/rotation", administrator, users.retirePassword},
		{"GET /api/users/{user}/permissions", administrator, users.listPermissions},
		{"GET /api/users/{user}/topic-permissions", administrator, users.listTopicPermissions},
		{"GET /api/user-limits", management, users.listUserLimits},
		{"GET /api/user-limits/{user}", management, users.listUserLimits},
		{"PUT /api/user-limits/{user}/{limit}", administrator, users.setLimit},
		{"DELETE /api/user-limits/{user}/{limit}", administrator, users.clearLimit},

		{"GET /api/permissions", administrator, users.listPermissions},
		{"GET /api/permissions/{vhost}/{user}", administrator, users.getPermission},
		{"PUT /api/permissions/{in}/{user}", administrator, users.putPermission},
		{"DELETE /api/permissions/{vhost}/{user}", administrator, users.deletePermission},
		{"GET /api/topic-permissions", administrator, users.listTopicPermissions},
		{"GET /api/topic-permissions/{vhost}/{user}", administrator, users.getTopicPermissions},
		{"PUT /api/topic-permissions/{in}/{user}", administrator, users.putTopicPermission},
		{"DELETE /api/topic-permissions/{vhost}/{user}", administrator, users.deleteTopicPermissions},
		{"DELETE /api/topic-permissions/{vhost}/{user}/{exchange}", administrator, users.deleteTopicPermissions},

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

		{"GET /api/parameters", policymaker, settings.listParameters},
		{"GET /api/parameters/{component}", policymaker, settings.listParameters},
		{"GET /api/parameters/{component}/{vhost}", policymaker, settings.listParameters},
		{"GET /api/parameters/{component}/{vhost}/{name}", policymaker, settings.getParameter},
		{"PUT /api/parameters/{component}/{vhost}/{name}", policymaker, settings.putParameter},
		{"DELETE /api/parameters/{component}/{vhost}/{name}", policymaker, settings.deleteParameter},
		{"GET /api/global-parameters", policymaker, settings.listGlobalParameters},
		{"GET /api/global-parameters/{name}", policymaker, settings.getGlobalParameter},
		{"PUT /api/global-parameters/{name}", policymaker, settings.putGlobalParameter},
		{"DELETE /api/global-parameters/{name}", policymaker, settings.deleteGlobalParameter},

		{"GET /api/shovels", management, links.listShovels},
		{"GET /api/shovels/{vhost}", management, links.listShovels},
		{"GET /api/shovels/vhost/{vhost}/{name}", policymaker, asParameter(settings.getParameter)},
		{"DELETE /api/shovels/vhost/{vhost}/{name}", policymaker, asParameter(settings.deleteParameter)},
		{"DELETE /api/shovels/vhost/{vhost}/{name}/restart", policymaker, links.restartShovel},
		{"GET /api/federation-links", management, links.listFederation},
		{"GET /api/federation-links/state/down", management, links.listFederationDown},
		{"GET /api/federation-links/{vhost}", management, links.listFederation},
		{"GET /api/federation-links/{vhost}/state/down", management, links.listFederationDown},
		{"DELETE /api/federation-links/vhost/{vhost}/{id}/{node}/restart", policymaker, links.restartFederation},

		{"GET /api/definitions", administrator, settings.exportDefinitions},
		{"POST /api/definitions", administrator, settings.importDefinitions},
		{"GET /api/definitions/{vhost}", administrator, settings.exportDefinitions},
		{"POST /api/definitions/{vhost}", administrator, settings.importDefinitions},
		{"POST /api/definitions-preview", administrator, settings.previewDefinitions},
		{"POST /api/definitions-preview/{vhost}", administrator, settings.previewDefinitions},

		{"GET /api/backup", administrator, backups.planBackup},
		{"GET /api/backup/{vhost}", administrator, backups.planBackup},
		{"GET /api/backup/{vhost}/{queue}", administrator, backups.planBackup},
		{"POST /api/backup", administrator, backups.streamBackup},
		{"POST /api/restore", administrator, settings.restoreDefinitions},
		{"POST /api/restore/{vhost}/{queue}", administrator, backups.restoreBatch},

		{"GET /api/health/checks/is-in-service", anyone, health.checkReady},
		{"GET /api/health/checks/ready-to-serve-clients", anyone, health.checkReady},
		{"GET /api/health/checks/alarms", management, health.checkAlarms},
		{"GET /api/health/checks/local-alarms", management, health.checkLocalAlarms},
		{"GET /api/health/checks/virtual-hosts", management, health.checkLease},
		{"GET /api/health/checks/node-is-quorum-critical", management, health.checkQuorumCritical},
		{"GET /api/health/checks/port-listener/{port}", management, health.checkPort},
		{"GET /api/health/checks/protocol-listener/{protocols}", management, health.checkProtocols},
		{"GET /api/health/checks/certificate-expiration/{within}/{unit}", management, health.checkCertificate},
		{"GET /api/health/checks/metadata-store/initialized/*", management, health.checkLease},
		{"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", management, health.checkLeaders},
		{"GET /api/healthchecks/node", management, health.checkReady},
		{"GET /api/healthchecks/node/{node}", monitoring, health.checkNode},
		{"GET /api/aliveness-test/{vhost}", management, health.checkLease},

		{"GET /api/feature-flags", management, listFeatureFlags},
		{"GET /api/deprecated-features", management, listDeprecatedFeatures},

		{"GET /api/stream/connections", management, clients.listStreamConnections},
		{"GET /api/stream/connections/{vhost}", management, clients.listStreamConnections},
		{"GET /api/stream/consumers", management, clients.listStreamConsumers},
		{"GET /api/stream/consumers/{vhost}", management, clients.listStreamConsumers},
		{"GET /api/stream/publishers", management, clients.listStreamPublishers},
		{"GET /api/stream/publishers/{vhost}", management, clients.listStreamPublishers},
		{"GET /api/stream/publishers/{vhost}/{queue}", management, clients.listStreamPublishers},
		{"GET /api/stream/{vhost}/{queue}/tracking", management, getTracking},

		{"GET /debug/pprof/*", administrator, plain(c.Profiles.ServeHTTP)},
	}
}
