// Package operator is a user of the management API in a test, on a fake node or a real one.
package operator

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

	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

const patience = 30 * time.Second

// Operator is one user of one node.
type Operator struct {
	T                     *testing.T
	Doors                 []fakenode.Door // of every node
	Door                  fakenode.Door
	User, Password, VHost string
	Header                http.Header
}

// Guest returns guest on the first of the nodes.
func Guest(t *testing.T, doors ...fakenode.Door) Operator {
	return Operator{T: t, Doors: doors, Door: doors[0], User: "guest", Password: "guest", VHost: "/"}
}

// InOwnVHost returns the user with a new vhost, which stands for {v} in paths.
func (o Operator) InOwnVHost() Operator {
	o.T.Helper()
	o.VHost = o.T.Name() + "/v"
	o.Must(201, "PUT vhosts/{v}", "")
	o.T.Cleanup(func() { o.Must(204, "DELETE vhosts/{v}", "") })
	return o
}

// On returns the same user on another node.
func (o Operator) On(node int) Operator {
	o.Door = o.Doors[node]
	return o
}

// As returns a new user with these tags, who may do anything to the names that match in the vhost.
func (o Operator) As(tags, pattern string) Operator {
	o.T.Helper()
	user := o
	user.User, user.Password = fmt.Sprintf("%s-%s-%x", o.T.Name(), tags, pattern), "secret"
	o.Must(201, "PUT users/"+user.User, fmt.Sprintf(`{"password":"secret","tags":%q}`, tags))
	o.Must(201, "PUT permissions/{v}/"+user.User, fmt.Sprintf(`{"configure":%q,"write":%[1]q,"read":%[1]q}`, pattern))
	o.T.Cleanup(func() { o.Call("DELETE users/"+user.User, "") })
	return user
}

// Response is an answer, read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Call sends a request such as "GET queues/{v}". A path that starts with a slash is not under /api.
func (o Operator) Call(request, body string) Response {
	o.T.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "{v}", url.PathEscape(o.VHost)), " ")
	if !strings.HasPrefix(path, "/") {
		path = "/api/" + path
	}
	return o.Send(method, "http://"+o.Door.HTTP+path, body)
}

// Send is Call with a whole address.
func (o Operator) Send(method, address, body string) Response {
	o.T.Helper()
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	o.Check(err)
	if o.Header != nil {
		request.Header = o.Header.Clone()
	}
	if o.User != "" {
		request.SetBasicAuth(o.User, o.Password)
	}
	answer, err := o.Door.Client().Do(request)
	o.Check(err)
	defer answer.Body.Close()
	content, err := io.ReadAll(answer.Body)
	o.Check(err)
	return Response{answer.StatusCode, answer.Header, string(content)}
}

// Check fails the test on an error.
func (o Operator) Check(err error) {
	o.T.Helper()
	if err != nil {
		o.T.Fatal(err)
	}
}

// Must expects a status.
func (o Operator) Must(status int, request, body string) Response {
	o.T.Helper()
	r := o.Call(request, body)
	if r.Status != status {
		o.T.Fatalf("%s gave %d, want %d: %s", request, r.Status, status, r.Body)
	}
	return r
}

// Refused expects a status with a reason that contains the words.
func (o Operator) Refused(status int, words, request, body string) {
	o.T.Helper()
	r := o.Call(request, body)
	var refusal struct{ Error, Reason string }
	if json.Unmarshal([]byte(r.Body), &refusal) != nil || r.Status != status || refusal.Error == "" || !strings.Contains(refusal.Reason, words) {
		o.T.Errorf("%.100s gave %d %.300s, want %d with %q", request, r.Status, r.Body, status, words)
	}
}

// Read decodes the answer to a GET.
func (o Operator) Read(path string, into any) {
	o.T.Helper()
	o.Check(json.Unmarshal([]byte(o.Must(200, "GET "+path, "").Body), into))
}

// Has expects the answer to contain want. See contains.
func (o Operator) Has(request, body, want string) {
	o.T.Helper()
	if r := o.Must(200, request, body); !o.Matches(r, want) {
		o.T.Errorf("%s gave %s\nwant %s", request, r.Body, want)
	}
}

// Shows waits until the answer to a GET contains want.
func (o Operator) Shows(path, want string) {
	o.T.Helper()
	o.Await(func() string {
		if r := o.Call("GET "+path, ""); !o.Matches(r, want) {
			return fmt.Sprintf("%s gave %d %s\nwant %s", path, r.Status, r.Body, want)
		}
		return ""
	})
}

// Await waits until there is no complaint.
func (o Operator) Await(complaint func() string) {
	o.T.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		last := complaint()
		if last == "" {
			return
		}
		if time.Now().After(deadline) {
			o.T.Fatal(last)
		}
	}
}

// Matches reports whether the answer contains want.
func (o Operator) Matches(r Response, want string) bool {
	o.T.Helper()
	var got, wanted any
	o.Check(json.Unmarshal([]byte(strings.ReplaceAll(want, "{v}", o.VHost)), &wanted))
	return json.Unmarshal([]byte(r.Body), &got) == nil && contains(got, wanted)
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

// Connect opens an AMQP connection with one channel.
func (o Operator) Connect() (*amqp.Connection, *amqp.Channel) {
	o.T.Helper()
	return o.ConnectAs("test")
}

// ConnectAs is Connect for a client that gives itself a name.
func (o Operator) ConnectAs(name string) (*amqp.Connection, *amqp.Channel) {
	o.T.Helper()
	connection, err := amqp.DialConfig("amqp://"+o.Door.AMQP, amqp.Config{
		Dial: o.Door.Dial, Vhost: o.VHost, SASL: []amqp.Authentication{&amqp.PlainAuth{Username: o.User, Password: o.Password}},
		Properties: amqp.Table{"connection_name": name},
	})
	o.Check(err)
	o.T.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	o.Check(err)
	return connection, channel
}

// Publish sends confirmed, persistent messages of five bytes through the default exchange.
func (o Operator) Publish(channel *amqp.Channel, queue string, count int) {
	o.T.Helper()
	o.Check(channel.Confirm(false))
	for range count {
		confirm, err := channel.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{Body: []byte("hello"), DeliveryMode: amqp.Persistent})
		if o.Check(err); !confirm.Wait() {
			o.T.Fatal("a publish was not confirmed")
		}
	}
}
