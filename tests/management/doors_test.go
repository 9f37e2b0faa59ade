package management

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// begin sends a request's head, and waits until the node asks for its body or answers. It reports which.
func (o operator) begin(request, body string) (finish func() int, asked bool) {
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "{v}", url.PathEscape(o.vhost)), " ")
	socket, err := net.Dial("tcp", o.node.Address(testbed.HTTP))
	o.check(err)
	o.t.Cleanup(func() { socket.Close() })
	head := http.Request{Header: http.Header{}}
	head.SetBasicAuth(o.user, o.password)
	_, err = fmt.Fprintf(socket, "%s %s HTTP/1.1\r\nHost: node\r\nAuthorization: %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n",
		method, path, head.Header.Get("Authorization"), len(body))
	o.check(err)
	answers := bufio.NewReader(socket)
	status := func() int {
		answer, err := http.ReadResponse(answers, nil)
		o.check(err)
		defer answer.Body.Close()
		return answer.StatusCode
	}
	return func() int {
		_, err := socket.Write([]byte(body))
		o.check(err)
		return status()
	}, status() == http.StatusContinue
}

func TestEveryRouteThatReadsABodyJudgesItsUserAfterwards(t *testing.T) {
	admin := inOwnVHost(t)
	user := admin.as("administrator", ".*")
	waiting := map[string]func() int{}
	for _, route := range allRoutes(t) {
		if strings.HasPrefix(route, "PUT") || strings.HasPrefix(route, "POST") {
			if finish, asked := user.begin(strings.Replace(requestFor(route), "/protection", "/none", 1), "{}"); asked {
				waiting[route] = finish
			}
		}
	}
	waiting["its own return"], _ = user.begin("PUT /api/users/"+user.user, `{"password":"back","tags":"administrator"}`)
	if len(waiting) < 20 {
		t.Fatalf("only %d routes read a body", len(waiting))
	}
	admin.must(204, "DELETE users/"+user.user, "")
	for route, finish := range waiting {
		// Some refuse the made-up names in their path first.
		if status := finish(); status != 401 && !strings.Contains(route, "permissions/{in}") {
			t.Errorf("%s gave a deleted user %d", route, status)
		}
	}
	admin.must(404, "GET users/"+user.user, "")
}

var ownState = regexp.MustCompile(`^GET (/api/(health|aliveness-test|status$|pulse$|nodes|whoami$|version$)|/debug/pprof)`)

func TestEveryRouteButHealthAndOwnStateNeedsAMajority(t *testing.T) {
	o := onOwnCluster(t, 3)
	o.must(201, "PUT queues/{v}/secret-queue", "")
	o.cluster.Node(1).Kill()
	o.cluster.Node(2).Kill()
	o.shows("health/checks/virtual-hosts", `{"status":"failed"}`)
	t.Run("routes", func(t *testing.T) {
		o.t = t
		answers := make(chan string)
		routes := allRoutes(t)
		for _, route := range routes {
			go func() {
				if strings.Contains(route, "pprof/profile") {
					answers <- "" // It would take 30 s.
					return
				}
				r := o.call(requestFor(route), "")
				if strings.Contains(r.body, "secret-queue") || ownState.MatchString(route) == (r.status == 503 && strings.Contains(r.body, "it waits for node")) {
					answers <- fmt.Sprintf("%s gave %d %.200s", route, r.status, r.body)
				} else {
					answers <- ""
				}
			}()
		}
		for range routes {
			if complaint := <-answers; complaint != "" {
				t.Error(complaint)
			}
		}
	})
}

func TestReadinessNamesNoQueue(t *testing.T) {
	o := onOwnCluster(t, 3)
	o.must(201, "PUT queues/{v}/secret-queue", `{"durable":true}`)
	_, channel := o.connect()
	o.publish(channel, "secret-queue", 1)
	// With two copies lost, the queue's replicas stay behind until a person decides.
	o.cluster.KillAll()
	for _, node := range o.cluster.Nodes()[1:] {
		o.check(os.RemoveAll(filepath.Join(node.DataDir(), "log")))
	}
	o.check(o.cluster.StartAll())
	stranger := o.on(1)
	stranger.user = ""
	o.await(func() string {
		r := stranger.call("GET /ready?replicas", "")
		if strings.Contains(r.body, "secret-queue") {
			t.Fatalf("anyone is told: %s", r.body)
		}
		if r.status != 503 || !strings.Contains(r.body, "replica") {
			return "the node says: " + r.body
		}
		return ""
	})
}

func TestDiscardedKeysNeedTheRightToRead(t *testing.T) {
	admin := inOwnVHost(t)
	admin.must(201, "PUT exchanges/{v}/theirs", "")
	admin.has("POST exchanges/{v}/theirs/publish", `{"routing_key":"card-4711","payload":"","properties":{"headers":{"pin":1234}}}`, `{"routed":false}`)
	admin.has("GET discarded/{v}", "", `{"total":1,"unroutable":[{"routing_key":"card-4711","headers":{"pin":1234}}]}`)
	admin.as("management", "^mine").has("GET discarded/{v}", "", `{"total":1,"unroutable":[],"unroutable_hidden":1}`)
}

func TestAForwardedRequestIsNotFromLoopback(t *testing.T) {
	o := onOwnCluster(t, 1)
	user := o.as("management", ".*")
	for _, name := range []string{"X-Forwarded-For", "Forwarded", "X-Real-Ip", "X-Forwarded-Proto"} {
		guest := o
		guest.header, user.header = http.Header{name: {"127.0.0.1"}}, http.Header{name: {"192.0.2.1"}}
		guest.refused(401, "Not_Authorized", "GET whoami", "")
		user.must(200, "GET whoami", "")
	}
}
