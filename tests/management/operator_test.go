package management

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const patience = 30 * time.Second

// operator is one user of one node.
type operator struct {
	t                     *testing.T
	cluster               *testbed.Cluster
	node                  *testbed.Node
	user, password, vhost string
	header                http.Header
}

func (o operator) on(node int) operator {
	o.node = o.cluster.Node(node)
	return o
}

// as returns a new user with these tags, who may do anything to the names that match in the vhost.
func (o operator) as(tags, pattern string) operator {
	o.t.Helper()
	user := o
	user.user, user.password = fmt.Sprintf("%s-%s-%x", o.t.Name(), tags, pattern), "secret"
	o.must(201, "PUT users/"+user.user, fmt.Sprintf(`{"password":"secret","tags":%q}`, tags))
	o.must(201, "PUT permissions/{v}/"+user.user, fmt.Sprintf(`{"configure":%q,"write":%[1]q,"read":%[1]q}`, pattern))
	o.t.Cleanup(func() { o.call("DELETE users/"+user.user, "") })
	return user
}

type response struct {
	status int
	header http.Header
	body   string
}

// call sends a request such as "GET queues/{v}". A path that starts with a slash is not under /api.
func (o operator) call(request, body string) response {
	o.t.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "{v}", url.PathEscape(o.vhost)), " ")
	if !strings.HasPrefix(path, "/") {
		path = "/api/" + path
	}
	return o.send(method, "http://"+o.node.Address(testbed.HTTP)+path, body)
}

func (o operator) send(method, address, body string) response {
	o.t.Helper()
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	o.check(err)
	if o.header != nil {
		request.Header = o.header.Clone()
	}
	if o.user != "" {
		request.SetBasicAuth(o.user, o.password)
	}
	answer, err := (&http.Client{Timeout: 2 * patience}).Do(request)
	o.check(err)
	defer answer.Body.Close()
	content, err := io.ReadAll(answer.Body)
	o.check(err)
	return response{answer.StatusCode, answer.Header, string(content)}
}

func (o operator) check(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o operator) must(status int, request, body string) response {
	o.t.Helper()
	r := o.call(request, body)
	if r.status != status {
		o.t.Fatalf("%s gave %d, want %d: %s", request, r.status, status, r.body)
	}
	return r
}

// refused expects a status with a reason that contains the words.
func (o operator) refused(status int, words, request, body string) {
	o.t.Helper()
	r := o.call(request, body)
	var refusal struct{ Error, Reason string }
	if json.Unmarshal([]byte(r.body), &refusal) != nil || r.status != status || refusal.Error == "" || !strings.Contains(refusal.Reason, words) {
		o.t.Errorf("%.100s gave %d %.300s, want %d with %q", request, r.status, r.body, status, words)
	}
}

func (o operator) read(path string, into any) {
	o.t.Helper()
	o.check(json.Unmarshal([]byte(o.must(200, "GET "+path, "").body), into))
}

// has expects the answer to contain want. See contains.
func (o operator) has(request, body, want string) {
	o.t.Helper()
	if r := o.must(200, request, body); !o.matches(r, want) {
		o.t.Errorf("%s gave %s\nwant %s", request, r.body, want)
	}
}

// shows waits until the answer to a GET contains want.
func (o operator) shows(path, want string) {
	o.t.Helper()
	o.await(func() string {
		if r := o.call("GET "+path, ""); !o.matches(r, want) {
			return fmt.Sprintf("%s gave %d %s\nwant %s", path, r.status, r.body, want)
		}
		return ""
	})
}

// await waits until there is no complaint.
func (o operator) await(complaint func() string) {
	o.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		last := complaint()
		if last == "" {
			return
		}
		if time.Now().After(deadline) {
			o.t.Fatal(last)
		}
	}
}

func (o operator) matches(r response, want string) bool {
	o.t.Helper()
	var got, wanted any
	o.check(json.Unmarshal([]byte(strings.ReplaceAll(want, "{v}", o.vhost)), &wanted))
	return json.Unmarshal([]byte(r.body), &got) == nil && contains(got, wanted)
}

// contains compares JSON values, except that got's objects may have more fields. A null wants none.
func contains(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, field := range want {
			ok = ok && contains(object[name], field)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		ok = ok && len(list) == len(want)
		for i, element := range want {
			ok = ok && contains(list[i], element)
		}
		return ok
	default:
		return reflect.DeepEqual(got, want)
	}
}

// connect opens an AMQP connection with one channel.
func (o operator) connect() (*amqp.Connection, *amqp.Channel) {
	o.t.Helper()
	connection, err := amqp.DialConfig("amqp://"+o.node.Address(testbed.AMQP), amqp.Config{
		Vhost: o.vhost, SASL: []amqp.Authentication{&amqp.PlainAuth{Username: o.user, Password: o.password}},
		Properties: amqp.Table{"connection_name": "test"},
	})
	o.check(err)
	o.t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	o.check(err)
	return connection, channel
}

// publish sends confirmed, persistent messages of five bytes through the default exchange.
func (o operator) publish(channel *amqp.Channel, queue string, count int) {
	o.t.Helper()
	o.check(channel.Confirm(false))
	for range count {
		confirm, err := channel.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{Body: []byte("hello"), DeliveryMode: amqp.Persistent})
		if o.check(err); !confirm.Wait() {
			o.t.Fatal("a publish was not confirmed")
		}
	}
}
