package amqp10

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryEncodingOfANumberReadsAlike(t *testing.T) {
	for encoded, want := range map[string]int64{
		"\x43": 0, "\x52\x07": 7, "\x70\x00\x00\x00\x07": 7, "\x44": 0, "\x53\xff": 255, "\x51\xff": -1, "\x54\xfe": -2,
		"\x55\x80": -128, "\x61\x80\x00": math.MinInt16, "\x81\xff\xff\xff\xff\xff\xff\xff\xfd": -3, "\x60\xff\xff": math.MaxUint16,
	} {
		v, _, err := Decode([]byte(encoded))
		if got, ok := v.Signed(); !ok || got != want || err != nil {
			t.Errorf("%q: got %d, %v, %v", encoded, got, ok, err)
		}
	}
}

func TestWhatAnnouncesMoreThanItHasIsRefusedWithoutMemory(t *testing.T) {
	deep := Value{}
	for range MaxDepth + 1 {
		deep = List(deep)
	}
	for encoded, want := range map[string]error{
		"\xb0\xff\xff\xff\xffx":                    errTruncated,
		"\xd0\x00\x00\x00\x05\xff\xff\xff\xff\x40": errTruncated,
		"\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40": errWeightless,
		"\xc1\x02\x01\x40":                         errOddMap,
		"\xc0\x03\x01\x40\x40":                     errTrailing,
		strings.Repeat("\x00", 1000):               errTooDeep,
		string(deep.Append(nil)):                   errTooDeep,
	} {
		var err error
		input := []byte(encoded)
		if allocations := testing.AllocsPerRun(1, func() { _, _, err = Decode(input) }); !errors.Is(err, want) || allocations > 0 {
			t.Errorf("%.20q: got %v after %v allocations, want %v", encoded, err, allocations, want)
		}
	}
}

func values(depth int) *rapid.Generator[Value] {
	return rapid.Custom(func(t *rapid.T) Value {
		n, text := rapid.Uint64().Draw(t, "n"), strings.Repeat("x", rapid.SampledFrom([]int{0, 1, 254, 255, 256}).Draw(t, "length"))
		choices := []Value{{}, Bool(n%2 == 0), Ubyte(uint8(n)), Ulong(n), Short(int16(n)), Double(float64(n)), Timestamp(int64(n)), String(text), Symbols(text, text)}
		if depth > 0 {
			inner := rapid.SliceOfN(values(depth-1), 0, 4).Draw(t, "inner")
			pairs := Map(inner[:len(inner)/2*2]...)
			choices = append(choices, List(inner...), pairs, Array(KindMap, pairs, Map()), Described(Descriptor(n), List(inner...)))
		}
		return rapid.SampledFrom(choices).Draw(t, "value")
	})
}

func TestAListGivesBackWhatWasPutIn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		elements := rapid.SliceOfN(values(3), 0, 5).Draw(t, "elements")
		list, rest, err := Decode(List(elements...).Append(nil))
		if err != nil || len(rest) > 0 {
			t.Fatalf("%v, with %d bytes left", err, len(rest))
		}
		got := make([]Value, len(elements)+1)
		list.Fields(got)
		for i, want := range append(elements, Value{}) {
			if !bytes.Equal(got[i].Append(nil), want.Append(nil)) {
				t.Fatalf("element %d is %q, want %q", i, got[i].Append(nil), want.Append(nil))
			}
		}
	})
}

func TestTransfersFitTheirFramesAndCarryEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		head, body := bytes.Repeat([]byte("h"), rapid.IntRange(0, 1200).Draw(t, "head")), bytes.Repeat([]byte("b"), rapid.IntRange(0, 1200).Draw(t, "body"))
		want, got := string(head)+string(body), ""
		for sent := (Transfer{Handle: 3, More: true}); sent.More; {
			var encoded []byte
			encoded, head, body = AppendTransfer(nil, 1, &sent, head, body, MinFrame)
			f, _, err := ParseFrame(encoded, MinFrame)
			if err != nil {
				t.Fatal(err)
			}
			if p, err := new(Parser).Parse(&f); err != nil || p.(*Transfer).More != sent.More {
				t.Fatalf("got %+v, %v", p, err)
			}
			got += string(f.Payload)
		}
		if got != want {
			t.Fatalf("%d of %d bytes arrived", len(got), len(want))
		}
	})
}

// FuzzFrames holds that whatever is decoded can be walked, and encodes to what decodes alike.
func FuzzFrames(f *testing.F) {
	source := Terminus{Address: String("/queues/q"), Filter: Map(Symbol("f"), Described(SQLFilter, String("a = 1"))), Capabilities: Symbols("a", "b")}
	for _, p := range []Performative{
		&Open{ContainerID: "c", Properties: Map(Symbol("a"), List(Int(1)))}, &Begin{Answers: true}, &Attach{Name: "l", Source: source.Source()},
		&Flow{Handle: Some(1), Drain: true}, &Transfer{DeliveryID: Some(300), Tag: Binary([]byte{1})}, &Disposition{State: State(Modified, Bool(true))},
		&Detach{Error: Errorf(NotFound, "gone")}, &End{}, &Close{}, &Init{Mechanism: "PLAIN"}, &Mechanisms{Symbols("PLAIN")}, &Outcome{1},
	} {
		f.Add(append(AppendFrame(nil, 1, p), "\x00\x53\x70\x45\x00\x53\x75\xa0\x01x"...))
	}
	parse := func(encoded []byte) (Frame, Performative) {
		frame, size, err := ParseFrame(encoded, MaxFrame)
		if err != nil || size == 0 {
			return frame, nil
		}
		p, _ := new(Parser).Parse(&frame)
		return frame, p
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		_, _ = Parse(encoded[min(len(encoded), frameHeaderSize):]) // It must only not panic.
		frame, p := parse(encoded)
		if p == nil {
			return
		}
		walk(frame.Body)
		if a, ok := p.(*Attach); ok {
			if terminus, err := TerminusOf(a.Source); err == nil && terminus.Source().IsNull() {
				t.Fatal("a source that was read cannot be written")
			}
		}
		once := AppendFrame(nil, frame.Channel, p)
		if _, again := parse(once); len(once) <= MaxFrame && (again == nil || !bytes.Equal(AppendFrame(nil, frame.Channel, again), once)) {
			t.Fatalf("%+v came back as %+v", p, again)
		}
	})
}

func walk(v Value) {
	v.Bool()
	v.Signed()
	v.Float()
	v.Descriptor()
	for element := range v.Elements() {
		walk(element)
	}
}
