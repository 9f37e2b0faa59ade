package frame

import (
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"testing"
)

func TestGreeting(t *testing.T) {
	for sent, want := range map[string]bool{ProtocolHeader: true, "AMQP\x00\x01\x00\x00": false, "GET / HTTP/1.1": false} {
		if got, err := NewReader(&trickle{data: sent, chunk: 3}, MinSize).Greeting(); got != want || err != nil {
			t.Errorf("%q: got %v, %v", sent, got, err)
		}
	}
	if _, err := NewReader(&trickle{data: "AMQ", chunk: 3}, MinSize).Greeting(); !errors.Is(err, io.EOF) {
		t.Errorf("half a greeting: %v", err)
	}
}

func TestAFrameSentWithTheGreetingIsKept(t *testing.T) {
	r := NewReader(&trickle{data: ProtocolHeader + bodyFrame(1, "early"), chunk: math.MaxInt}, MinSize)
	if ok, err := r.Greeting(); !ok || err != nil {
		t.Fatal(ok, err)
	}
	if f, _, err := r.Next(); string(f.Payload) != "early" {
		t.Fatalf("got %+v, %v", f, err)
	}
}

func TestTheBufferGrowsAndShrinksWithoutLosingBytes(t *testing.T) {
	large, later := strings.Repeat("0123456789abcdef", MaxSize/16), publishing(1, "later")
	socket := &trickle{
		data: publishing(1, large) + later[:5], chunk: math.MaxInt,
		endings: []error{os.ErrDeadlineExceeded, os.ErrDeadlineExceeded}, // A busy interval, then a silent one.
	}
	r, a := NewReader(socket, MaxSize), &Assembler{MaxBody: MaxSize, MaxPartial: 2 * MaxSize}
	var bodies []string
	keep := func(c *Command) { bodies = append(bodies, string(c.Body)) }
	if err := pump(r, a, keep); err != nil || len(*r.buffer) != bufferSizes[0] || !socket.deadline.IsZero() {
		t.Fatalf("%v; an idle reader has %d bytes and the deadline %v", err, len(*r.buffer), socket.deadline)
	}
	socket.data = later[5:]
	if err := pump(r, a, keep); err != nil || len(bodies) != 2 || bodies[0] != large || bodies[1] != "later" {
		t.Fatalf("%d bodies, %v", len(bodies), err)
	}
}
