package httpfront_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

func TestWhatAgentsAskAtTheirStart(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Has("GET overview", "", `{"disable_stats":false}`)
		o.Has("GET feature-flags?page=1&name=user_limits", "", `{"items":[{"state":"enabled"}]}`)
		o.Has("GET healthchecks/node/node1", "", `{"status":"ok"}`)
		o.Has("GET health/checks/metadata-store/initialized", "", `{"status":"ok"}`)
		var memory struct {
			Memory struct{ Total struct{ RSS int } }
		}
		var node struct {
			Used  int `json:"proc_used"`
			Total int `json:"sockets_total"`
		}
		o.Read("nodes/node1/memory", &memory)
		if o.Read("nodes/node1", &node); memory.Memory.Total.RSS != fakenode.MemoryUsed || node.Used == 0 || node.Total == 0 {
			t.Errorf("the memory is %+v and the node %+v", memory, node)
		}
		o.User = ""
		if challenge := o.Must(401, "GET overview", "").Header.Get("WWW-Authenticate"); challenge != `Basic realm="RabbitMQ Management"` {
			t.Errorf("the challenge is %s", challenge)
		}
	})
}

func TestLookaroundsWorkWhereverAnExpressionDoes(t *testing.T) {
	simulate(t, func(_ *testing.T, admin operator.Operator) {
		const pattern = `.*(?<!_error)$`
		admin.Must(204, "POST definitions/{v}", fmt.Sprintf(`{"queues":[{"name":"q"},{"name":"q_error"}],
		"policies":[{"name":"p","pattern":%q,"definition":{"max-length":1}}]}`, pattern))
		admin.Has("GET queues/{v}", "", `[{"name":"q","policy":"p"},{"name":"q_error","policy":null}]`)
		admin.Has("GET queues/{v}?page=1&use_regex=true&name="+url.QueryEscape(pattern), "", `{"items":[{"name":"q"}]}`)
		user := admin.As("management", pattern)
		user.Must(204, "DELETE queues/{v}/q/contents", "")
		user.Refused(401, "refused", "DELETE queues/{v}/q_error/contents", "")
		admin.Refused(400, "could take too long", "PUT policies/{v}/slow", `{"pattern":"^(a|aa)*(?<!x)$","definition":{"max-length":1}}`)
	})
}

func TestANameThatLooksLikeAnEscapeIsItself(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		_, channel := o.Connect()
		_, err := channel.QueueDeclare(`app\xfer`, true, false, false, false, nil)
		o.Check(err)
		o.Has("GET queues/{v}", "", `[{"name":"app\\xfer"}]`)
		o.Has("GET definitions/{v}", "", `{"queues":[{"name":"app\\xfer"}]}`)
		o.Has("POST exchanges/{v}/amq.default/publish", `{"routing_key":"app\\xfer","payload":""}`, `{"routed":true}`)
		o.Must(204, "DELETE queues/{v}/"+url.PathEscape(`app\xfer`), "")
	})
}

func TestAProtectedVHostIsNotDeleted(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		o.Must(204, "POST definitions", fmt.Sprintf(`{"vhosts":[{"name":%q,"metadata":{"protected_from_deletion":true}}]}`, o.VHost))
		o.Must(204, "PUT vhosts/{v}", `{"description":"still protected"}`)
		o.Has("GET vhosts/{v}", "", `{"protected_from_deletion":true,"metadata":{"protected_from_deletion":true}}`)
		o.Refused(412, "protected from deletion", "DELETE vhosts/{v}", "")
		o.Must(204, "DELETE vhosts/{v}/deletion/protection", "")
	})
}

func TestAnImportGoesOnPastAQueueThatDiffers(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/old", `{"durable":true,"arguments":{"x-max-length":1}}`)
		r := o.Must(200, "POST definitions/{v}", `{"queues":[{"name":"old","arguments":{"x-max-length":2}},{"name":"new"}],
		"bindings":[{"source":"amq.direct","destination":"old"}]}`)
		if !o.Matches(r, `{"changed":2}`) || !strings.Contains(r.Body, "x-max-length") || !strings.Contains(r.Body, "stays as it is") {
			t.Errorf("the report is %s", r.Body)
		}
		o.Has("GET queues/{v}", "", `[{"name":"new"},{"name":"old","arguments":{"x-max-length":1}}]`)
	})
}

func TestRabbitMQ3sExportOfOneVHostNeedsAName(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		const export = `{"rabbit_version":"3.12.1","parameters":[],"policies":[],"queues":[{"name":"of-one-vhost"}],"exchanges":[],"bindings":[]}`
		o.Refused(400, "export of one vhost", "POST definitions", export)
		o.Must(204, "POST definitions/{v}", export)
	})
}

func TestAUserWithAColonLogsIn(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		o.Must(201, "PUT users/svc:orders", `{"password":"a:b","tags":"management"}`)
		defer o.Must(204, "DELETE users/svc:orders", "")
		user := o
		user.User, user.Password = "svc:orders", "a:b"
		user.Has("GET whoami", "", `{"name":"svc:orders"}`)
	})
}

func TestOnlyOurOwnPagesPassAProxy(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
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
			user := o.As("management", fmt.Sprint("q", i))
			user.Header = c.header
			user.Header.Set("Origin", "http://mq.example")
			user.Must(c.status, fmt.Sprint("PUT queues/{v}/q", i), "")
		}
	})
}
