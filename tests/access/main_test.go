package access

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const (
	patience = 30 * time.Second
	password = "a-users-password"
)

var (
	shared      *testbed.Cluster
	startShared = sync.OnceValue(func() (err error) {
		shared, err = testbed.Start(3)
		return err
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	if shared != nil {
		shared.Close()
	}
	os.Exit(code)
}

type object = map[string]any

// fixture is a vhost and a user with every right in it. Both have the test's name.
type fixture struct {
	*testing.T
	name string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	f := fixture{t, strings.NewReplacer("/", "-", " ", "-").Replace(t.Name())}
	f.put("vhosts/@", object{})
	f.put("users/@", object{"password": password, "tags": ""})
	f.permit(".*", ".*", ".*")
	t.Cleanup(func() {
		f.request(http.MethodDelete, "vhosts/@", nil)
		f.request(http.MethodDelete, "users/@", nil)
	})
	return f
}

// named puts the fixture's name for each @.
func (f fixture) named(text string) string { return strings.ReplaceAll(text, "@", f.name) }

func (f fixture) request(method, path string, body object) (status int, answer string) {
	f.Helper()
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body)
	}
	url := "http://guest:guest@" + shared.Node(0).Address(testbed.HTTP) + "/api/" + f.named(path)
	request := must(http.NewRequest(method, url, bytes.NewReader(encoded)))(f.T)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: patience}).Do(request)
	check(f.T, err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(f.T))
}

func (f fixture) change(method, path string, body object) {
	f.Helper()
	if status, answer := f.request(method, path, body); status >= http.StatusMultipleChoices {
		f.Fatalf("%s %s: %d %s", method, path, status, answer)
	}
}

func (f fixture) put(path string, body object) { f.Helper(); f.change(http.MethodPut, path, body) }
func (f fixture) delete(path string)           { f.Helper(); f.change(http.MethodDelete, path, nil) }

func (f fixture) permit(configure, write, read string) {
	f.Helper()
	f.put("permissions/@/@", object{"configure": configure, "write": write, "read": read})
}

func (f fixture) dial(node int) (*amqp.Connection, error) {
	return dial(f.T, fmt.Sprintf("amqp://%s:%s@%s/%[1]s", f.name, password, shared.Node(node).Address(testbed.AMQP)), amqp.Config{})
}

func dial(t *testing.T, url string, config amqp.Config) (*amqp.Connection, error) {
	connection, err := amqp.DialConfig(url, config)
	if err == nil {
		t.Cleanup(func() { connection.Close() })
	}
	return connection, err
}

func (f fixture) connect(node int) *amqp.Connection { f.Helper(); return must(f.dial(node))(f.T) }

// channel is on a new connection to a node other than the one that takes the changes.
func (f fixture) channel() *amqp.Channel { f.Helper(); return must(f.connect(1).Channel())(f.T) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (f fixture) expectRefusal(err error, code int, text string) {
	f.Helper()
	if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal == nil || refusal.Code != code || refusal.Reason != f.named(text) {
		f.Errorf("got %v, want %d %s", err, code, f.named(text))
	}
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func declare(ch *amqp.Channel, queue string, arguments amqp.Table) error {
	return errorOf(ch.QueueDeclare(queue, true, false, false, false, arguments))
}

var errNacked = errors.New("the publish was nacked")

// publish waits for the confirm, or returns why the channel closed.
func publish(ch *amqp.Channel, exchange, key string, message amqp.Publishing) error {
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, message)
	switch {
	case err == nil && confirm.Wait():
		return nil
	case ch.IsClosed():
		return <-closed
	}
	return errors.Join(errNacked, err)
}
