package management

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestWhatAgentsAskAtTheirStart(t *testing.T) {
	o := inOwnVHost(t)
	o.has("GET overview", "", `{"disable_stats":false}`)
	o.has("GET feature-flags?page=1&name=user_limits", "", `{"items":[{"state":"enabled"}]}`)
	o.has("GET healthchecks/node/node2", "", `{"status":"ok"}`)
	o.has("GET health/checks/metadata-store/initialized", "", `{"status":"ok"}`)
	var memory struct {
		Memory struct{ Total struct{ RSS int } }
	}
	var node struct {
		Used  int `json:"proc_used"`
		Total int `json:"sockets_total"`
	}
	o.read("nodes/node2/memory", &memory)
	if o.read("nodes/node2", &node); memory.Memory.Total.RSS < 1<<20 || node.Used == 0 || node.Total == 0 {
		t.Errorf("the memory is %+v and the node %+v", memory, node)
	}
	o.user = ""
	if challenge := o.must(401, "GET overview", "").header.Get("WWW-Authenticate"); challenge != `Basic realm="RabbitMQ Management"` {
		t.Errorf("the challenge is %s", challenge)
	}
}

func TestExchangesCountWhatAllNodesPublish(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT exchanges/{v}/x", `{"type":"direct"}`)
	for _, queue := range []string{"a", "b"} {
		o.must(201, "PUT queues/{v}/"+queue, "")
		o.must(201, "POST bindings/{v}/e/x/q/"+queue, `{"routing_key":"k"}`)
	}
	for node, key := range []string{"k", "k", "none"} {
		r := o.on(node).must(200, "POST exchanges/{v}/x/publish", `{"routing_key":"`+key+`","payload":"","properties":{"stray":1}}`)
		if warning := r.header.Get("X-Trefoil-Warning"); !strings.Contains(warning, `"stray" is not a property`) {
			t.Errorf("the warning is %q", warning)
		}
	}
	o.shows("exchanges/{v}/x", `{"message_stats":{"publish_in":3,"publish_out":4,"publish_in_details":{}}}`)
}

func TestLookaroundsWorkWhereverAnExpressionDoes(t *testing.T) {
	admin := inOwnVHost(t)
	const pattern = `.*(?<!_error)$`
	admin.must(204, "POST definitions/{v}", fmt.Sprintf(`{"queues":[{"name":"q"},{"name":"q_error"}],
		"policies":[{"name":"p","pattern":%q,"definition":{"max-length":1}}]}`, pattern))
	admin.on(2).has("GET queues/{v}", "", `[{"name":"q","policy":"p"},{"name":"q_error","policy":null}]`)
	admin.has("GET queues/{v}?page=1&use_regex=true&name="+url.QueryEscape(pattern), "", `{"items":[{"name":"q"}]}`)
	user := admin.as("management", pattern)
	user.must(204, "DELETE queues/{v}/q/contents", "")
	user.refused(401, "refused", "DELETE queues/{v}/q_error/contents", "")
	admin.refused(400, "could take too long", "PUT policies/{v}/slow", `{"pattern":"^(a|aa)*(?<!x)$","definition":{"max-length":1}}`)
}

func TestANameThatLooksLikeAnEscapeIsItself(t *testing.T) {
	o := inOwnVHost(t)
	_, channel := o.connect()
	_, err := channel.QueueDeclare(`app\xfer`, true, false, false, false, nil)
	o.check(err)
	o.has("GET queues/{v}", "", `[{"name":"app\\xfer"}]`)
	o.has("GET definitions/{v}", "", `{"queues":[{"name":"app\\xfer"}]}`)
	o.has("POST exchanges/{v}/amq.default/publish", `{"routing_key":"app\\xfer","payload":""}`, `{"routed":true}`)
	o.must(204, "DELETE queues/{v}/"+url.PathEscape(`app\xfer`), "")
}

func TestAProtectedVHostIsNotDeleted(t *testing.T) {
	o := inOwnVHost(t)
	o.must(204, "POST definitions", fmt.Sprintf(`{"vhosts":[{"name":%q,"metadata":{"protected_from_deletion":true}}]}`, o.vhost))
	o.must(204, "PUT vhosts/{v}", `{"description":"still protected"}`)
	o.has("GET vhosts/{v}", "", `{"protected_from_deletion":true,"metadata":{"protected_from_deletion":true}}`)
	o.refused(412, "protected from deletion", "DELETE vhosts/{v}", "")
	o.must(204, "DELETE vhosts/{v}/deletion/protection", "")
}

func TestAnImportGoesOnPastAQueueThatDiffers(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/old", `{"durable":true,"arguments":{"x-max-length":1}}`)
	r := o.must(200, "POST definitions/{v}", `{"queues":[{"name":"old","arguments":{"x-max-length":2}},{"name":"new"}],
		"bindings":[{"source":"amq.direct","destination":"old"}]}`)
	if !o.matches(r, `{"changed":2}`) || !strings.Contains(r.body, "x-max-length") || !strings.Contains(r.body, "stays as it is") {
		t.Errorf("the report is %s", r.body)
	}
	o.has("GET queues/{v}", "", `[{"name":"new"},{"name":"old","arguments":{"x-max-length":1}}]`)
}

func TestRabbitMQ3sExportOfOneVHostNeedsAName(t *testing.T) {
	o := inOwnVHost(t)
	const export = `{"rabbit_version":"3.12.1","parameters":[],"policies":[],"queues":[{"name":"of-one-vhost"}],"exchanges":[],"bindings":[]}`
	o.refused(400, "export of one vhost", "POST definitions", export)
	o.must(204, "POST definitions/{v}", export)
}

func TestAUserWithAColonLogsIn(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT users/svc:orders", `{"password":"a:b","tags":"management"}`)
	defer o.must(204, "DELETE users/svc:orders", "")
	user := o
	user.user, user.password = "svc:orders", "a:b"
	user.has("GET whoami", "", `{"name":"svc:orders"}`)
}

func TestOnlyOurOwnPagesPassAProxy(t *testing.T) {
	o := inOwnVHost(t)
	for i, c := range []struct {
		status int
		header http.Header
	}{
		{201, http.Header{"X-Trefoil-Console": {"true"}}},
		{201, http.Header{"X-Forwarded-Host": {"mq.example"}}},
		{403, http.Header{"X-Forwarded-Host": {"other.example"}}},
		{403, http.Header{"X-Trefoil-Console": {"true"}, "Sec-Fetch-Site": {"cross-site"}}},
		{403, http.Header{}},
	} {
		user := o.as("management", fmt.Sprint("q", i))
		user.header = c.header
		user.header.Set("Origin", "http://mq.example")
		user.must(c.status, fmt.Sprint("PUT queues/{v}/q", i), "")
	}
}
