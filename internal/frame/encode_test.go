package frame

import (
	"math"
	"reflect"
	"strings"
	"testing"
)

func TestMethodsAreWrittenInWireOrder(t *testing.T) {
	exchange, key := []byte("e"), []byte("k")
	for _, c := range []struct {
		got       []byte
		channel   uint16
		method    Method
		arguments string
	}{
		{Start(oneTable, "PLAIN"), 0, ConnectionStart, "\x00\x09" + oneField + "\x00\x00\x00\x05PLAIN\x00\x00\x00\x05en_US"},
		{Tune(Tuning{2047, 131072, 60}), 0, ConnectionTune, "\x07\xff\x00\x02\x00\x00\x00\x3c"},
		{Reply(0, ConnectionOpenOK), 0, ConnectionOpenOK, "\x00"},
		{Reply(258, ChannelOpenOK), 258, ChannelOpenOK, "\x00\x00\x00\x00"},
		{Reply(1, QueueBindOK), 1, QueueBindOK, ""},
		{Close(1, Errorf(NotFound, "q"), BasicGet), 1, ChannelClose, "\x01\x94\x0dNOT_FOUND - q\x00\x3c\x00\x46"},
		{Close(0, Errorf(NotAllowed, "v"), 0), 0, ConnectionClose, "\x02\x12\x0fNOT_ALLOWED - v\x00\x00\x00\x00"},
		{Blocked(strings.Repeat("x", 256)), 0, ConnectionBlocked, "\xff" + strings.Repeat("x", 252) + "..."},
		{Declared(1, "q", 2, 3), 1, QueueDeclareOK, "\x01q\x00\x00\x00\x02\x00\x00\x00\x03"},
		{Counted(1, QueuePurgeOK, 1<<40), 1, QueuePurgeOK, "\xff\xff\xff\xff"},
		{Tagged(1, BasicConsumeOK, "c"), 1, BasicConsumeOK, "\x01c"},
		{Tagged(1, BasicCancel, "c"), 1, BasicCancel, "\x01c\x01"},
		{AppendConfirm(nil, 1, BasicNack, 258, true), 1, BasicNack, tag258 + "\x01"},
		{AppendDeliver(nil, 1, "c", 258, true, exchange, key), 1, BasicDeliver, "\x01c" + tag258 + "\x01\x01e\x01k"},
		{AppendGetOK(nil, 1, 258, false, exchange, key, 9), 1, BasicGetOK, tag258 + "\x00\x01e\x01k\x00\x00\x00\x09"},
		{AppendReturn(nil, 1, exchange, key), 1, BasicReturn, "\x01\x38\x08NO_ROUTE\x01e\x01k"},
	} {
		if want := methodFrame(c.channel, c.method, c.arguments); string(c.got) != want {
			t.Errorf("got %q, want %q", c.got, want)
		}
	}
}

func TestBodiesAreCutToFrameMax(t *testing.T) {
	const room = MinSize - overhead
	for size, frames := range map[int]int{0: 0, 1: 1, room: 1, room + 1: 2, 3 * room: 3} {
		body := strings.Repeat("abcdefg", size)[:size]
		stream := AppendContent([]byte(publishFrame(1)), 1, []byte(persistent), []byte(body), MinSize)
		if want := len(publishing(1)) + size + frames*overhead; len(stream) != want {
			t.Errorf("a body of %d bytes took %d, want %d", size, len(stream), want)
		}
		got, err := assemble(&Assembler{MaxBody: MaxSize, MaxPartial: MaxSize}, string(stream), math.MaxInt)
		if err != nil || !reflect.DeepEqual(got, []Command{published(1, body)}) {
			t.Errorf("a body of %d bytes did not come back: %v", size, err)
		}
	}
}
