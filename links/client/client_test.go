package client

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// scripted is a broker that reads nothing of what it is sent.
type scripted struct {
	net.Conn
	written atomic.Int64
}

// say writes frames, each once the client has asked for it.
func (s *scripted) say(frames ...[]byte) {
	for _, f := range frames {
		time.Sleep(time.Millisecond)
		n, _ := s.Write(f)
		s.written.Add(int64(n))
	}
}

func dialScript(t *testing.T, script func(*scripted)) (*Conn, *scripted, error) {
	ours, theirs := net.Pipe()
	s, done := &scripted{Conn: theirs}, make(chan struct{})
	go func() { _, _ = io.Copy(io.Discard, theirs) }()
	go func() { script(s); close(done) }()
	t.Cleanup(func() { theirs.Close(); <-done })
	uri, _ := link.ParseURI("amqp://host")
	conn, err := Dial(t.Context(), uri, "test", func(context.Context, string, string) (net.Conn, error) { return ours, nil })
	if err == nil {
		t.Cleanup(func() { conn.Close(t.Context()) })
	}
	return conn, s, err
}

var greeting = [][]byte{
	frame.Start(nil, "PLAIN"), frame.Tune(frame.Tuning{Heartbeat: 60}), frame.Reply(0, frame.ConnectionOpenOK), frame.Reply(channel, frame.ChannelOpenOK),
}

func TestAnotherKindOfServerIsNotQuoted(t *testing.T) {
	for answer, want := range map[string]string{"220 internal.example ESMTP ready\r\n": errNotAMQP.Error(), "": "no answer within 15s"} {
		synctest.Test(t, func(t *testing.T) {
			if _, _, err := dialScript(t, func(s *scripted) { s.say([]byte(answer)) }); err == nil || err.Error() != want {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}

func TestAConsumerThatIsNotEmptiedStopsReadingAndStaysConnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, count = 1 << 20, 40
		conn, s, err := dialScript(t, func(s *scripted) {
			s.say(append(greeting, frame.Reply(channel, frame.BasicQosOK), frame.Tagged(channel, frame.BasicConsumeOK, "tag"))...)
			for tag := range uint64(count) {
				s.say(frame.AppendContent(frame.AppendDeliver(nil, channel, "tag", tag+1, false, nil, nil), channel, []byte{0, 0}, make([]byte, size), frame.MaxSize))
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		consumer, err := conn.Consume(t.Context(), Consumption{Queue: "q"}, func() {})
		if time.Sleep(time.Hour); err != nil || s.written.Load() > maxInboxBytes+size {
			t.Fatalf("it has read %d bytes (%v)", s.written.Load(), err)
		}
		var all []transfer.Delivery
		for ; err == nil; time.Sleep(time.Second) {
			all, err = consumer.Take(t.Context(), all, count, count*size)
		}
		if len(all) != count || len(all[count-1].Body) != size || !strings.Contains(err.Error(), "missed its heartbeats") {
			t.Errorf("got %d messages, and then %v", len(all), err)
		}
	})
}

func TestConfirmsMayOverlapAndComeOutOfOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := func(method frame.Method, tag uint64, multiple bool) []byte {
			return frame.AppendConfirm(nil, channel, method, tag, multiple)
		}
		conn, _, err := dialScript(t, func(s *scripted) {
			s.say(append(greeting, frame.Reply(channel, frame.ConfirmSelectOK), answer(frame.BasicNack, 2, false), answer(frame.BasicAck, 99, false),
				answer(frame.BasicAck, 3, true), answer(frame.BasicAck, 1, false),
				frame.AppendContent(frame.AppendReturn(nil, channel, nil, nil), channel, []byte{0, 0}, nil, frame.MaxSize), answer(frame.BasicAck, 4, false))...)
		})
		if err != nil {
			t.Fatal(err)
		}
		publisher, _ := conn.Publish(t.Context(), true, func() {})
		for token := range uint64(4) {
			_, _ = publisher.Send(&transfer.Delivery{}, 10+token)
		}
		time.Sleep(time.Second)
		got, err := publisher.Outcomes(t.Context(), nil)
		if want := []transfer.Outcome{{Token: 11}, {Token: 10, Confirmed: true}, {Token: 12, Confirmed: true}}; !slices.Equal(got, want) || err == nil {
			t.Errorf("got %v and the error %v, want %v and no confirm of the message that was returned", got, err, want)
		}
	})
}
