package httpfront_test

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/operator"
)

// lowestRoles says what RabbitMQ demands, apart from the table that the server reads. The first
// expression that matches a route counts.
var lowestRoles = []struct{ route, role string }{
	{`^GET /api/health/checks/(is-in-service|ready-to-serve-clients)$`, "anyone"},
	{` /api/sign-on$`, "anyone"},
	{`^GET /api/(vhosts|vhosts/.*/(connections|channels))$`, "management"},
	{`^GET /api/(policies|operator-policies|vhost-limits|user-limits)(/[^/]+)?$`, "management"},
	{`^GET /api/(nodes|status|healthchecks/node/)`, "monitoring"},
	{` /api/(policies|parameters|global-parameters|shovels/vhost|federation-links/vhost)`, "policymaker"},
	{` /api/(nodes|vhosts|users|permissions|topic-permissions|operator-policies|vhost-limits|user-limits|definitions)`, "administrator"},
	{`^PUT /api/cluster-name|/accept-loss$|/load$|/deletion/protection$| /api/(backup|restore)| /debug/`, "administrator"},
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
	source, err := os.ReadFile("routes.go")
	if err != nil {
		t.Fatal(err)
	}
	var routes []string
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
	simulate(t, func(t *testing.T, admin operator.Operator) {
		users := map[string]operator.Operator{}
		for _, tag := range []string{"", "impersonator", "management", "policymaker", "monitoring"} {
			users[tag] = admin.As(tag, ".*")
		}
		stranger := admin
		stranger.User = ""
		for _, route := range allRoutes(t) {
			role, request := lowestRole(route), requestFor(route)
			if role == "anyone" {
				if r := stranger.Call(request, ""); r.Status == 401 || r.Status >= 500 {
					t.Errorf("%s without a login gave %d", route, r.Status)
				}
				continue
			}
			if r := stranger.Call(request, "{}"); r.Status != 401 || r.Header.Get("WWW-Authenticate") == "" {
				t.Errorf("%s without a login gave %d", route, r.Status)
			}
			for tag, user := range users {
				r := user.Call(request, "{}")
				lacksRole := r.Status == 401 && regexp.MustCompile(`"Not \w+ user"`).MatchString(r.Body)
				if lacksRole == slices.Contains(sufficientTags[role], tag) || r.Status >= 500 && !strings.Contains(route, "/health") {
					t.Errorf("%s needs %s, and gave the tag %q %d %.200s", route, role, tag, r.Status, r.Body)
				}
			}
		}
		wrong := admin
		wrong.User, wrong.Password = users["monitoring"].User, "wrong"
		wrong.Refused(401, "Not_Authorized", "GET overview", "")
	})
}

func TestEveryRouteRefusesAVHostWithoutPermission(t *testing.T) {
	simulate(t, func(t *testing.T, admin operator.Operator) {
		outsider := admin.As("policymaker,monitoring", ".*")
		admin.Must(201, "PUT queues/{v}/private", "")
		admin.Must(201, "PUT policies/{v}/private", `{"pattern":"x","definition":{"max-length":1}}`)
		admin.Must(204, "DELETE permissions/{v}/"+outsider.User, "")
		for _, route := range allRoutes(t) {
			if strings.Contains(route, "{vhost}") {
				outsider.Refused(401, "", requestFor(route), "{}")
			}
		}
		for _, list := range []string{"queues", "exchanges", "bindings", "policies", "parameters"} {
			outsider.Has("GET "+list, "", `[]`)
		}
	})
}

func TestPermissionsHoldOverHTTP(t *testing.T) {
	simulate(t, func(_ *testing.T, admin operator.Operator) {
		user := admin.As("management", "^mine")
		for _, name := range []string{"mine", "theirs"} {
			admin.Must(201, "PUT queues/{v}/"+name, "")
			admin.Must(201, "PUT exchanges/{v}/"+name, "")
			admin.Must(201, "POST bindings/{v}/e/"+name+"/q/"+name, `{"routing_key":"k"}`)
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
			user.Refused(401, "refused", strings.ReplaceAll(step.request, "NAME", "theirs"), step.body)
			user.Must(step.status, strings.ReplaceAll(step.request, "NAME", "mine"), step.body)
		}
	})
}

func TestAPolicymakerCannotLiftLimitsThroughParameters(t *testing.T) {
	simulate(t, func(_ *testing.T, admin operator.Operator) {
		user := admin.As("policymaker", ".*")
		const policy = `{"value":{"pattern":"","definition":{"max-length":1}}}`
		admin.Must(201, "PUT parameters/operator_policy/{v}/cap", policy)
		admin.Must(201, "PUT parameters/vhost-limits/{v}/limits", `{"value":{"max-queues":1}}`)
		for _, path := range []string{"parameters/operator_policy/{v}/cap", "parameters/vhost-limits/{v}/limits", "global-parameters/cluster_name"} {
			user.Refused(401, "administrator", "PUT "+path, policy)
			user.Refused(401, "administrator", "DELETE "+path, "")
		}
		user.Has("GET operator-policies/{v}", "", `[{"name":"cap"}]`)
		user.Has("GET vhost-limits/{v}", "", `[{"value":{"max-queues":1}}]`)
	})
}

func TestAnotherSiteCannotUseABrowsersLogin(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		o.Header = http.Header{"Sec-Fetch-Site": {"cross-site"}}
		o.Refused(403, "cross-origin", "POST definitions/{v}", `{"queues":[{"name":"q"}]}`)
		o.Has("GET queues/{v}", "", `[]`)
	})
}

func TestPausingTakesTheRightToConfigure(t *testing.T) {
	simulate(t, func(_ *testing.T, admin operator.Operator) {
		user := admin.As("management", "^mine$")
		admin.Must(201, "PUT queues/{v}/mine", "")
		admin.Must(201, "PUT queues/{v}/theirs", "")
		user.Refused(401, "theirs", "POST queues/{v}/theirs/pause", "")
		user.Must(204, "POST queues/{v}/mine/pause", "")
		admin.Has("GET queues/{v}/mine", "", `{"paused": true}`)
		admin.Must(404, "POST queues/{v}/absent/pause", "")
	})
}
