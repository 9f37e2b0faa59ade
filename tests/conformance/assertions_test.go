package conformance

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatalf("unexpected error: %v", err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// equal compares both type and value.
func (f *fixture) equal(what string, got, want any) {
	f.Helper()
	if !reflect.DeepEqual(got, want) {
		f.Fatalf("%s: got %#v (%[2]T), want %#v (%[3]T)", what, got, want)
	}
}

// eventually polls probe until it returns want.
func (f *fixture) eventually(what string, want any, probe func() any) {
	f.Helper()
	deadline := time.Now().Add(waitLimit)
	got := probe()
	for !reflect.DeepEqual(got, want) && time.Now().Before(deadline) {
		time.Sleep(pollInterval)
		got = probe()
	}
	f.equal(what, got, want)
}

// consistently polls probe for the given period and fails as soon as it does not return want.
func (f *fixture) consistently(what string, period time.Duration, want any, probe func() any) {
	f.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(pollInterval) {
		f.equal(what, probe(), want)
	}
	f.equal(what, probe(), want)
}

// await returns the next value from c.
func await[T any](f *fixture, what string, c <-chan T) T {
	f.Helper()
	select {
	case v, ok := <-c:
		if !ok {
			f.Fatalf("closed while waiting for %s", what)
		}
		return v
	case <-time.After(waitLimit):
		f.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

var replyNames = map[int]string{
	amqp.ConnectionForced:   "CONNECTION_FORCED",
	amqp.SyntaxError:        "SYNTAX_ERROR",
	amqp.AccessRefused:      "ACCESS_REFUSED",
	amqp.NotFound:           "NOT_FOUND",
	amqp.ResourceLocked:     "RESOURCE_LOCKED",
	amqp.PreconditionFailed: "PRECONDITION_FAILED",
	amqp.FrameError:         "FRAME_ERROR",
	amqp.CommandInvalid:     "COMMAND_INVALID",
	amqp.ChannelError:       "CHANNEL_ERROR",
	amqp.UnexpectedFrame:    "UNEXPECTED_FRAME",
	amqp.NotAllowed:         "NOT_ALLOWED",
	amqp.NotImplemented:     "NOT_IMPLEMENTED",
}

// expectReply checks a close's reply code, and that its text starts with the name of that code.
func (f *fixture) expectReply(code int, text string, want int) {
	f.Helper()
	if code != want || !strings.HasPrefix(text, replyNames[want]) {
		f.Fatalf("closed with %d %q, want %d %s", code, text, want, replyNames[want])
	}
}

// closesChannel runs op on a new connection and expects the broker to close the channel alone.
// The error from op is ignored, because asynchronous methods have none: the close is what counts.
func (f *fixture) closesChannel(code int, op func(ch *channel) error) {
	f.Helper()
	ch := f.connect().channel()
	_ = op(ch)
	ch.expectClosed(code)
}

// closesConnection runs op on a new connection and expects the broker to close the connection.
func (f *fixture) closesConnection(code int, op func(ch *channel) error) {
	f.Helper()
	ch := f.connect().channel()
	_ = op(ch)
	reason := await(f, "connection.close", ch.conn.closed)
	f.expectReply(reason.Code, reason.Reason, code)
}

// replyCode returns the code with which the broker refused an operation, or 0.
func replyCode(err error) int {
	if reason, ok := errors.AsType[*amqp.Error](err); ok {
		return reason.Code
	}
	return 0
}

// refusal runs op on a new connection and returns the text of the close that the broker answers with.
func (f *fixture) refusal(op func(ch *channel) error) string {
	f.Helper()
	ch := f.connect().channel()
	_ = op(ch)
	reason := await(f, "a close", ch.closed)
	f.expectReply(reason.Code, reason.Reason, reason.Code)
	return reason.Reason
}

func (f *fixture) expectPrefix(what, got, want string) {
	f.Helper()
	if !strings.HasPrefix(got, want) {
		f.Fatalf("%s: got %q, want it to start with %q", what, got, want)
	}
}

// expectSameSet compares two lists without regard to order.
func (f *fixture) expectSameSet(what string, got, want []string) {
	f.Helper()
	f.equal(what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}
