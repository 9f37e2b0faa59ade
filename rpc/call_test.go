package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

func echo(_ context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	return request, nil
}

func TestCallsWorkBothWaysAndToSelf(t *testing.T) {
	const refusal = "no queue '\xff'"
	a, b := startPair(t)
	for _, to := range []*testNode{a, b} {
		to.Respond(testTopic, func(_ context.Context, from ids.Node, request peer.Message) (peer.Message, error) {
			if len(request.Head) == 0 {
				return peer.Message{}, errors.New(refusal)
			}
			return peer.Message{Head: []byte(from.String())}, nil
		})
		for _, from := range []*testNode{a, b} {
			answer, err := from.Call(t.Context(), to.self, testTopic, peer.Message{Head: []byte("who")})
			if err != nil || string(answer.Head) != from.self.String() {
				t.Errorf("got %q, %v", answer.Head, err)
			}
			if _, err := from.Call(t.Context(), to.self, testTopic, peer.Message{}); err == nil || err.Error() != refusal {
				t.Errorf("a refusal gave %v", err)
			}
			if _, err := from.Call(t.Context(), to.self, 99, peer.Message{}); err == nil || !strings.Contains(err.Error(), "topic 99") {
				t.Errorf("an unknown topic gave %v", err)
			}
		}
	}
	if _, err := a.Call(t.Context(), 7, testTopic, peer.Message{}); !errors.Is(err, peer.ErrUnreachable) {
		t.Errorf("an unknown node gave %v", err)
	}
}

// hang starts a call that is never answered, and returns once the responder runs.
func hang(ctx context.Context, t *testing.T, from, to *testNode) (caller, responder <-chan error) {
	started, callerDone, responderDone := make(chan bool, 1), make(chan error, 1), make(chan error, 1)
	to.Respond(testTopic, func(ctx context.Context, _ ids.Node, _ peer.Message) (peer.Message, error) {
		started <- true
		<-ctx.Done()
		responderDone <- ctx.Err()
		return peer.Message{}, ctx.Err()
	})
	go func() {
		_, err := from.Call(ctx, to.self, testTopic, peer.Message{})
		callerDone <- err
	}()
	take(t, started)
	return callerDone, responderDone
}

func TestCancellationReachesTheResponderAndSparesTheLink(t *testing.T) {
	a, b := startPair(t)
	for _, to := range []*testNode{a, b} {
		ctx, cancel := context.WithCancel(t.Context())
		caller, responder := hang(ctx, t, a, to)
		cancel()
		if err := take(t, caller); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		_ = take(t, responder)

		ctx, cancel = context.WithTimeout(t.Context(), 20*time.Millisecond)
		if _, err := a.Call(ctx, to.self, testTopic, peer.Message{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		cancel()
	}
	a.say(t, 2, "same peering")
	b.awaitEvents(t, "up", "same peering")
}

func TestCallsAndTunnelsDieWithTheLink(t *testing.T) {
	t.Parallel()
	a, b, toA, toB := startProxiedPair(t)
	dialled, accepted := openTunnel(t, a, b)
	caller, responder := hang(t.Context(), t, a, b)
	toA.freeze(everything)
	toB.freeze(everything)
	if err := take(t, caller); !errors.Is(err, peer.ErrUnreachable) {
		t.Errorf("the call gave %v", err)
	}
	_ = take(t, responder)
	for _, conn := range []net.Conn{dialled, accepted} {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, peer.ErrUnreachable) {
			t.Errorf("a read gave %v", err)
		}
	}
	if _, err := a.Dial(t.Context(), 2); !errors.Is(err, peer.ErrUnreachable) {
		t.Errorf("Dial gave %v", err)
	}
}

func TestCloseEndsCallsAndUnreadTunnels(t *testing.T) {
	a, b := startPair(t)
	dialled, accepted := openTunnel(t, a, b)
	for _, conn := range []net.Conn{dialled, accepted} {
		if _, err := conn.Write([]byte("never read")); err != nil {
			t.Fatal(err)
		}
	}
	own, _ := hang(t.Context(), t, b, b)
	other, _ := hang(t.Context(), t, a, b)
	_ = b.Close()
	for _, caller := range []<-chan error{own, other} {
		if err := take(t, caller); !errors.Is(err, peer.ErrUnreachable) {
			t.Errorf("a call gave %v", err)
		}
	}
	if _, err := b.Listener().Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept gave %v", err)
	}
}

func TestCallDoesNotWaitBehindMessages(t *testing.T) {
	a, b := startPair(t)
	release := make(chan struct{})
	defer close(release)
	b.Handle(testTopic, func(ids.Node, peer.Message) { <-release })
	b.Respond(testTopic, echo)
	for range 100 {
		a.Send(2, testTopic, peer.Message{Head: make([]byte, 1<<18)})
	}
	if _, err := a.Call(t.Context(), 2, testTopic, peer.Message{}); err != nil {
		t.Fatal(err)
	}
}

func openTunnel(t *testing.T, from, to *testNode) (dialled, accepted net.Conn) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // The tunnel outlives it.
	dialled, err := from.Dial(ctx, to.self)
	if err != nil {
		t.Fatal(err)
	}
	if accepted, err = to.Listener().Accept(); err != nil {
		t.Fatal(err)
	}
	if got := accepted.RemoteAddr().String(); got != from.self.String() {
		t.Errorf("the tunnel comes from %s", got)
	}
	_ = dialled.SetDeadline(time.Now().Add(patience))
	_ = accepted.SetDeadline(time.Now().Add(patience))
	return dialled, accepted
}

func TestTunnelDeliversAllThatWasWrittenBeforeClose(t *testing.T) {
	a, b := startPair(t)
	data := noise(1 << 20)
	for _, dialerWrites := range []bool{true, false} {
		writer, reader := openTunnel(t, b, a)
		if !dialerWrites {
			writer, reader = reader, writer
		}
		if _, err := writer.Write(data); err != nil {
			t.Fatal(err)
		}
		_ = writer.Close()
		if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, data) {
			t.Errorf("read %d of %d bytes: %v", len(got), len(data), err)
		}
		await(t, "writes to fail", func() bool {
			_, err := reader.Write([]byte{0})
			return err != nil
		})
		_ = reader.Close()
	}
}

func TestTunnelDeadlines(t *testing.T) {
	a, b := startPair(t)
	dialled, accepted := openTunnel(t, a, b)
	_ = dialled.SetDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := dialled.Write(make([]byte, 2*windowBytes)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write that nobody reads gave %v", err)
	}
	if _, err := dialled.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read gave %v", err)
	}
	_ = dialled.SetDeadline(time.Time{})
	_, _ = accepted.Write([]byte("x"))
	if n, err := dialled.Read(make([]byte, 1)); n != 1 || err != nil {
		t.Errorf("after the deadline was lifted, a read gave %d, %v", n, err)
	}
}

func TestClosedListenerRefusesTunnelsAndSparesTheLink(t *testing.T) {
	a, b := startPair(t)
	_ = b.Listener().Close()
	conn, err := a.Dial(t.Context(), 2)
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, peer.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
	a.say(t, 2, "same peering")
	b.awaitEvents(t, "up", "same peering")
}
