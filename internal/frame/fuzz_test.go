package frame

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
)

// FuzzCommands takes a client's bytes through the reader, the assembler and the argument decoders.
func FuzzCommands(f *testing.F) {
	for _, c := range goodStreams {
		f.Add(c.stream, uint8(0))
	}
	for _, c := range badStreams {
		f.Add(c.stream, uint8(5))
	}
	for _, c := range methodCases {
		f.Add(methodFrame(1, c.method, c.arguments), uint8(2))
	}
	f.Add(publishing(1, strings.Repeat("x", MinSize)), uint8(200)) // Outgrows the first buffer.
	f.Fuzz(func(t *testing.T, stream string, chunk uint8) {
		a := newAssembler()
		commands, err := assemble(a, stream, math.MaxInt)
		if err != nil && !codeOf(err).ClosesConnection() {
			t.Fatalf("%v has no reply code for the connection", err)
		}
		again, errAgain := assemble(newAssembler(), stream, int(chunk)+1)
		if !reflect.DeepEqual(commands, again) || fmt.Sprint(err) != fmt.Sprint(errAgain) {
			t.Fatalf("in one read: %+v, %v; in pieces: %+v, %v", commands, err, again, errAgain)
		}
		for _, c := range commands {
			if len(c.Body) > testMaxBody {
				t.Fatalf("accepted a body of %d bytes", len(c.Body))
			}
			if _, err := decodeArguments(c.Method, c.Arguments); err != nil && codeOf(err) != FrameError {
				t.Fatalf("method %#x: %v", c.Method, err)
			}
		}
		checkHeld(t, a)
	})
}

// checkHeld compares what the assembler has counted with what it keeps or is about to.
func checkHeld(t *testing.T, a *Assembler) {
	kept := 0
	if p := a.current; p != nil {
		kept = len(p.head) + max(p.size, cap(p.body))
	}
	for _, p := range a.others {
		kept += len(p.head) + max(p.size, cap(p.body))
	}
	if kept != a.held || kept > a.MaxPartial {
		t.Fatalf("keeps %d bytes and has counted %d", kept, a.held)
	}
}
