package management

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// lowestRoles says what RabbitMQ demands, apart from the table that the server reads. The first
// expression that matches a route counts.
var lowestRoles = []struct{ route, role string }{
	{`^GET /api/health/checks/(is-in-service|ready-to-serve-clients)$`, "anyone"},
	{`^GET /api/(vhosts|vhosts/.*/(connections|channels))$`, "management"},
	{`^GET /api/(policies|operator-policies|vhost-limits|user-limits)(/[^/]+)?$`, "management"},
	{`^GET /api/(nodes|status|healthchecks/node/)`, "monitoring"},
	{` /api/(policies|parameters|global-parameters)`, "policymaker"},
	{` /api/(nodes|vhosts|users|permissions|topic-permissions|operator-policies|vhost-limits|user-limits|definitions)`, "administrator"},
	{`^PUT /api/cluster-name|/accept-loss$| /debug/`, "administrator"},
	{``, "management"},
}

// sufficientTags lists the tags that have each role.
var sufficientTags = map[string][]string{
	"management":    {"management", "policymaker", "monitoring", "administrator"},
	"policymaker":   {"policymaker", "administrator"},
	"monitoring":    {"monitoring", "administrator"},
	"administrator": {"administrator"},
}

// allRoutes reads the server's table, so that a new route is tested without being asked for.
func allRoutes(t *testing.T) []string {
	source, err := os.ReadFile("../../httpfront/routes.go")
	if err != nil {
		t.Fatal(err)
	}
	routes := []string{"PUT /api/nodes/{name}/drain", "PUT /api/nodes/{name}/resume", "PUT /api/nodes/{name}/remove"}
	for _, match := range regexp.MustCompile(`\{"([A-Z*]+ /[^"]+)"`).FindAllStringSubmatch(string(source), -1) {
		routes = append(routes, match[1])
	}
	if len(routes) < 100 {
		t.Fatalf("found only %d routes", len(routes))
	}
	return routes
}

func lowestRole(route string) string {
	return lowestRoles[slices.IndexFunc(lowestRoles, func(r struct{ route, role string }) bool {
		return regexp.MustCompile(r.route).MatchString(route)
	})].role
}

// requestFor names the test's vhost, and otherwise nothing that exists.
func requestFor(route string) string {
	route = strings.NewReplacer("{vhost}", "{v}", "{in}", "{v}", "* ", "GET ", "*", "", "{kind}", "q").Replace(route)
	return regexp.MustCompile(`\{\w\w+\}`).ReplaceAllString(route, "absent")
}

func TestEveryRouteRefusesNoLoginAndEachInsufficientRole(t *testing.T) {
	admin := inOwnVHost(t)
	users := map[string]operator{}
	for _, tag := range []string{"", "impersonator", "management", "policymaker", "monitoring"} {
		users[tag] = admin.as(tag, ".*")
	}
	stranger := admin
	stranger.user = ""
	for _, route := range allRoutes(t) {
		role, request := lowestRole(route), requestFor(route)
		if role == "anyone" {
			stranger.must(200, request, "")
			continue
		}
		if r := stranger.call(request, "{}"); r.status != 401 || r.header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s without a login gave %d", route, r.status)
		}
		for tag, user := range users {
			r := user.call(request, "{}")
			lacksRole := r.status == 401 && regexp.MustCompile(`"Not \w+ user"`).MatchString(r.body)
			if lacksRole == slices.Contains(sufficientTags[role], tag) || r.status >= 500 && !strings.Contains(route, "/health") {
				t.Errorf("%s needs %s, and gave the tag %q %d %.200s", route, role, tag, r.status, r.body)
			}
		}
	}
	wrong := admin
	wrong.user, wrong.password = users["monitoring"].user, "wrong"
	wrong.refused(401, "Not_Authorized", "GET overview", "")
	if profile := admin.must(200, "GET /debug/pprof/goroutine?debug=1", ""); !strings.Contains(profile.body, "goroutine profile") {
		t.Errorf("the profile is %.100s", profile.body)
	}
}

func TestEveryRouteRefusesAVHostWithoutPermission(t *testing.T) {
	admin := inOwnVHost(t)
	outsider := admin.as("policymaker,monitoring", ".*")
	admin.must(201, "PUT queues/{v}/private", "")
	admin.must(201, "PUT policies/{v}/private", `{"pattern":"x","definition":{"max-length":1}}`)
	admin.must(204, "DELETE permissions/{v}/"+outsider.user, "")
	for _, route := range allRoutes(t) {
		if strings.Contains(route, "{vhost}") {
			outsider.refused(401, "", requestFor(route), "{}")
		}
	}
	for _, list := range []string{"queues", "exchanges", "bindings", "policies", "parameters"} {
		outsider.has("GET "+list, "", `[]`)
	}
}

func TestPermissionsHoldOverHTTP(t *testing.T) {
	admin := inOwnVHost(t)
	user := admin.as("management", "^mine")
	for _, name := range []string{"mine", "theirs"} {
		admin.must(201, "PUT queues/{v}/"+name, "")
		admin.must(201, "PUT exchanges/{v}/"+name, "")
		admin.must(201, "POST bindings/{v}/e/"+name+"/q/"+name, `{"routing_key":"k"}`)
	}
	for _, step := range []struct {
		status        int
		request, body string
	}{
		{204, "PUT exchanges/{v}/NAME", ""},
		{204, "PUT queues/{v}/NAME", ""},
		{201, "POST bindings/{v}/e/mine/q/NAME", ""},
		{201, "POST bindings/{v}/e/NAME/q/mine", ""},
		{200, "POST exchanges/{v}/NAME/publish", `{"routing_key":"k","payload":""}`},
		{200, "POST queues/{v}/NAME/get", `{"count":1,"ackmode":"ack_requeue_true"}`},
		{204, "DELETE queues/{v}/NAME/contents", ""},
		{204, "DELETE bindings/{v}/e/NAME/q/NAME/k", ""},
		{204, "DELETE exchanges/{v}/NAME", ""},
		{204, "DELETE queues/{v}/NAME", ""},
	} {
		user.refused(401, "refused", strings.ReplaceAll(step.request, "NAME", "theirs"), step.body)
		user.must(step.status, strings.ReplaceAll(step.request, "NAME", "mine"), step.body)
	}
}

func TestAPolicymakerCannotLiftLimitsThroughParameters(t *testing.T) {
	admin := inOwnVHost(t)
	user := admin.as("policymaker", ".*")
	const policy = `{"value":{"pattern":"","definition":{"max-length":1}}}`
	admin.must(201, "PUT parameters/operator_policy/{v}/cap", policy)
	admin.must(201, "PUT parameters/vhost-limits/{v}/limits", `{"value":{"max-queues":1}}`)
	for _, path := range []string{"parameters/operator_policy/{v}/cap", "parameters/vhost-limits/{v}/limits", "global-parameters/cluster_name"} {
		user.refused(401, "administrator", "PUT "+path, policy)
		user.refused(401, "administrator", "DELETE "+path, "")
	}
	user.has("GET operator-policies/{v}", "", `[{"name":"cap"}]`)
	user.has("GET vhost-limits/{v}", "", `[{"value":{"max-queues":1}}]`)
}

func TestAnotherSiteCannotUseABrowsersLogin(t *testing.T) {
	o := inOwnVHost(t)
	o.header = http.Header{"Sec-Fetch-Site": {"cross-site"}}
	o.refused(403, "cross-origin", "POST definitions/{v}", `{"queues":[{"name":"q"}]}`)
	o.has("GET queues/{v}", "", `[]`)
}
