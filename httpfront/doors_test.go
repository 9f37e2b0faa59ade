package httpfront_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// begin sends a request's head, and waits until the node asks for its body or answers. It reports which.
func begin(o operator.Operator, request, body string) (finish func() int, asked bool) {
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "{v}", url.PathEscape(o.VHost)), " ")
	socket, err := o.Door.Dial("tcp", o.Door.HTTP)
	o.Check(err)
	o.T.Cleanup(func() { socket.Close() })
	head := http.Request{Header: http.Header{}}
	head.SetBasicAuth(o.User, o.Password)
	_, err = fmt.Fprintf(socket, "%s %s HTTP/1.1\r\nHost: node\r\nAuthorization: %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n",
		method, path, head.Header.Get("Authorization"), len(body))
	o.Check(err)
	answers := bufio.NewReader(socket)
	status := func() int {
		answer, err := http.ReadResponse(answers, nil)
		o.Check(err)
		defer answer.Body.Close()
		return answer.StatusCode
	}
	return func() int {
		_, err := socket.Write([]byte(body))
		o.Check(err)
		return status()
	}, status() == http.StatusContinue
}

func TestEveryRouteThatReadsABodyJudgesItsUserAfterwards(t *testing.T) {
	simulate(t, func(t *testing.T, admin operator.Operator) {
		user := admin.As("administrator", ".*")
		waiting := map[string]func() int{}
		for _, route := range allRoutes(t) {
			if strings.HasPrefix(route, "PUT") || strings.HasPrefix(route, "POST") {
				if finish, asked := begin(user, strings.Replace(requestFor(route), "/protection", "/none", 1), "{}"); asked {
					waiting[route] = finish
				}
			}
		}
		waiting["its own return"], _ = begin(user, "PUT /api/users/"+user.User, `{"password":"back","tags":"administrator"}`)
		if len(waiting) < 20 {
			t.Fatalf("only %d routes read a body", len(waiting))
		}
		admin.Must(204, "DELETE users/"+user.User, "")
		for route, finish := range waiting {
			// Some refuse the made-up names in their path first.
			if status := finish(); status != 401 && !strings.Contains(route, "permissions/{in}") {
				t.Errorf("%s gave a deleted user %d", route, status)
			}
		}
		admin.Must(404, "GET users/"+user.User, "")
	})
}

var ownState = regexp.MustCompile(`^GET (/api/(health|aliveness-test|status$|pulse$|nodes|whoami$|version$)|/debug/pprof)| /api/sign-on$`)

func TestEveryRouteButHealthAndOwnStateNeedsAMajority(t *testing.T) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		o := operator.Guest(t, n.Door)
		o.Must(201, "PUT queues/{v}/secret-queue", "")
		n.SetLeased(false)
		for _, route := range allRoutes(t) {
			r := o.Call(requestFor(route), "")
			if strings.Contains(r.Body, "secret-queue") || ownState.MatchString(route) == (r.Status == 503 && strings.Contains(r.Body, "nothing was changed")) {
				t.Errorf("%s gave %d %.200s", route, r.Status, r.Body)
			}
		}
	})
}

func TestDiscardedKeysNeedTheRightToRead(t *testing.T) {
	simulate(t, func(_ *testing.T, admin operator.Operator) {
		admin.Must(201, "PUT exchanges/{v}/theirs", "")
		admin.Has("POST exchanges/{v}/theirs/publish", `{"routing_key":"card-4711","payload":"","properties":{"headers":{"pin":1234}}}`, `{"routed":false}`)
		admin.Has("GET discarded/{v}", "", `{"total":1,"unroutable":[{"routing_key":"card-4711","headers":{"pin":1234}}]}`)
		admin.As("management", "^mine").Has("GET discarded/{v}", "", `{"total":1,"unroutable":[],"unroutable_hidden":1}`)
	})
}

func TestAForwardedRequestIsNotFromLoopback(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		user := o.As("management", ".*")
		for _, name := range []string{"X-Forwarded-For", "Forwarded", "X-Real-Ip", "X-Forwarded-Proto"} {
			guest := o
			guest.Header, user.Header = http.Header{name: {"127.0.0.1"}}, http.Header{name: {"192.0.2.1"}}
			guest.Refused(401, "Not_Authorized", "GET whoami", "")
			user.Must(200, "GET whoami", "")
		}
	})
}
