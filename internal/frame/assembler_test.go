package frame

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/input"
)

const testMaxBody, testMaxPartial = 100, 200

func newAssembler() *Assembler { return &Assembler{MaxBody: testMaxBody, MaxPartial: testMaxPartial} }

func almostWhole(channel uint16) string {
	return publishFrame(channel) + headerFrame(channel, testMaxBody) + bodyFrame(channel, strings.Repeat("x", testMaxBody-1))
}

var goodStreams = map[string]struct {
	stream string
	want   []Command
}{
	"a method":       {methodFrame(7, BasicRecover, "\x01"), []Command{{Channel: 7, Method: BasicRecover, Arguments: []byte{1}}}},
	"one body frame": {publishing(1, "body"), []Command{published(1, "body")}},
	"no body":        {publishing(1) + publishing(1, "b"), []Command{published(1, ""), published(1, "b")}},
	"split body":     {publishing(1, "", "a", "", "bcd", "e"), []Command{published(1, "abcde")}},
	"heartbeat within a publish": {
		publishFrame(1) + wire(TypeHeartbeat, 0, "") + headerFrame(1, 0), []Command{published(1, "")},
	},
	"largest body": {almostWhole(1) + bodyFrame(1, "x"), []Command{published(1, strings.Repeat("x", testMaxBody))}},
	"interleaved channels": {
		publishFrame(1) + publishFrame(2) + headerFrame(2, 2) + headerFrame(1, 2) + bodyFrame(1, "a") +
			publishing(3, "z") + bodyFrame(2, "cd") + bodyFrame(1, "b"),
		[]Command{published(3, "z"), published(2, "cd"), published(1, "ab")},
	},
	"oversize body is skipped": {
		publishing(1, strings.Repeat("x", testMaxBody), strings.Repeat("y", 500)) + publishing(1, "next"),
		[]Command{{Channel: 1, Method: BasicPublish, Oversize: testMaxBody + 500}, published(1, "next")},
	},
}

func TestFramesBecomeCommandsHoweverTheyArrive(t *testing.T) {
	for name, c := range goodStreams {
		for _, chunk := range []int{1, 7, math.MaxInt} {
			a := newAssembler()
			if got, err := assemble(a, c.stream, chunk); err != nil || !reflect.DeepEqual(got, c.want) || a.held != 0 {
				t.Errorf("%s, %d bytes a read: got %+v, %v, holding %d bytes", name, chunk, got, err, a.held)
			}
		}
	}
}

var badStreams = map[string]struct {
	stream string
	code   Code
	text   string
}{
	"frame over frame_max":   {bodyFrame(1, strings.Repeat("x", MinSize+1))[:prefixSize], FrameError, "frame_too_large,4097"},
	"frame of 4 GiB":         {"\x03\x00\x01\xff\xff\xff\xff", FrameError, "frame_too_large,4294967295"},
	"wrong end marker":       {"\x08\x00\x00\x00\x00\x00\x00\x07", FrameError, "invalid_frame_end_marker,7"},
	"unknown type":           {wire(4, 0, ""), FrameError, "unknown_frame"},
	"half a method id":       {wire(TypeMethod, 1, "\x00\x3c"), FrameError, "<<0,60>>"},
	"short header":           {publishFrame(1) + wire(TypeHeader, 1, "\x00\x3c"), FrameError, "unknown_frame"},
	"header without method":  {headerFrame(1, 0), UnexpectedFrame, "expected method frame"},
	"body without header":    {publishFrame(1) + bodyFrame(1, "x"), UnexpectedFrame, "expected content header"},
	"header of other class":  {publishFrame(1) + wire(TypeHeader, 1, strings.Repeat("\x00\x32", 7)), UnexpectedFrame, "class 50"},
	"method within a body":   {almostWhole(1) + publishFrame(1), UnexpectedFrame, "expected content body"},
	"body beyond its size":   {almostWhole(1) + bodyFrame(1, "xyz"), FrameError, "2 bytes longer"},
	"too much left half-way": {almostWhole(1) + almostWhole(2), ResourceError, "exceed 200 bytes"},
}

func TestBadStreamsGetTheirReplyCode(t *testing.T) {
	for name, c := range badStreams {
		got, err := assemble(newAssembler(), c.stream, math.MaxInt)
		if len(got) > 0 || codeOf(err) != c.code || !strings.Contains(err.Error(), c.text) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestDropFreesAnUnfinishedPublish(t *testing.T) {
	a := newAssembler()
	if _, err := assemble(a, almostWhole(1)+publishFrame(2), math.MaxInt); err != nil || !a.Unfinished(1) || a.Unfinished(3) {
		t.Fatalf("%v; unfinished: %v and %v", err, a.Unfinished(1), a.Unfinished(3))
	}
	a.Drop(1)
	got, err := assemble(a, almostWhole(1)+headerFrame(2, 0), math.MaxInt)
	if err != nil || !reflect.DeepEqual(got, []Command{published(2, "")}) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestABodyIsAllocatedOnceAndOnlyAfterItsHeader(t *testing.T) {
	a := newAssembler()
	add := func(stream string) {
		if _, err := assemble(a, stream, math.MaxInt); err != nil {
			t.Fatal(err)
		}
	}
	add(publishFrame(1) + headerFrame(1, testMaxBody))
	if a.Announced() < testMaxBody || a.current.body != nil {
		t.Fatalf("the header announced %d bytes and took %d", a.Announced(), cap(a.current.body))
	}
	add(bodyFrame(1, "a"))
	first := &a.current.body[0]
	add(strings.Repeat(bodyFrame(1, "b"), testMaxBody-1))
	if kept := a.command.Clone(); len(kept.Body) != testMaxBody || &kept.Body[0] != first {
		t.Fatal("the body was copied")
	}
}

func TestAPublishInOneFrameDoesNotAllocate(t *testing.T) {
	stream, socket := publishing(1, "body"), &trickle{chunk: math.MaxInt}
	r, a := NewReader(input.New(socket), MinSize), newAssembler()
	allocations := testing.AllocsPerRun(100, func() {
		socket.data = stream
		var key []byte
		err := pump(r, a, func(c *Command) {
			m, _ := DecodePublish(c.Arguments)
			key = m.Key
		})
		if err != nil || string(key) != "key" {
			t.Fatalf("key %q, %v", key, err)
		}
	})
	if allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}
