package frame

import (
	"math"
	"os"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/input"
)

func TestTheBufferGrowsAndShrinksWithoutLosingBytes(t *testing.T) {
	large, later := strings.Repeat("0123456789abcdef", MaxSize/16), publishing(1, "later")
	socket := &trickle{
		data: publishing(1, large) + later[:5], chunk: math.MaxInt,
		endings: []error{os.ErrDeadlineExceeded, os.ErrDeadlineExceeded}, // A busy interval, then a silent one.
	}
	r, a := NewReader(input.New(socket), MaxSize), &Assembler{MaxBody: MaxSize, MaxPartial: 2 * MaxSize}
	var bodies []string
	keep := func(c *Command) { bodies = append(bodies, string(c.Body)) }
	if err := pump(r, a, keep); err != nil || r.in.Size() != 512 || !socket.deadline.IsZero() {
		t.Fatalf("%v; an idle reader has %d bytes and the deadline %v", err, r.in.Size(), socket.deadline)
	}
	socket.data = later[5:]
	if err := pump(r, a, keep); err != nil || len(bodies) != 2 || bodies[0] != large || bodies[1] != "later" {
		t.Fatalf("%d bodies, %v", len(bodies), err)
	}
}
