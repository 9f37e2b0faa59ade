package message

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

func TestAStoredMessageComesBackAsItWas(t *testing.T) {
	want := Stored{
		Message: Message{Exchange: []byte("x"), Key: []byte("k"), Properties: []byte{0, 0}, Body: []byte("body")},
		CC:      []string{"a", "b"}, BCC: []string{"c"}, Died: true, Author: "ann",
	}
	var got Stored
	if err := got.Decode(append(want.AppendHead(nil), want.Body...)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAMessageWithoutPropertiesCanBeDelivered(t *testing.T) {
	var got Stored
	if err := got.Decode(new(Stored).AppendHead(nil)); err != nil || !bytes.Equal(got.Properties, []byte{0, 0}) {
		t.Errorf("the properties are %v: %v", got.Properties, err)
	}
}

func TestAProtocolOrFlagOfALaterReleaseIsRefused(t *testing.T) {
	for _, flags := range []byte{byte(protocols) << protocolShift, 1 << 2} {
		head := new(Stored).AppendHead(nil)
		head[1] = flags
		if err := new(Stored).Decode(head); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("flags %b gave %v", flags, err)
		}
	}
}
