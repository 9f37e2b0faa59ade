package amqp

import (
	"bytes"
	"reflect"
	"testing"
)

const allProperties = "\xff\xfc\x02ct\x02ce\x00\x00\x00\x03\x01hV\x02\x09\x02co\x02re\x0260\x02id" +
	"\x00\x00\x00\x00\x00\x00\x01\x02\x02ty\x02us\x02ap\x02cl"

func TestPropertiesAreReadInWireOrder(t *testing.T) {
	want := Properties{
		Flags: 0xfffc, ContentType: []byte("ct"), ContentEncoding: []byte("ce"), Headers: []byte("\x01hV"),
		DeliveryMode: 2, Priority: 9, CorrelationID: []byte("co"), ReplyTo: []byte("re"), Expiration: []byte("60"),
		MessageID: []byte("id"), Timestamp: 258, Type: []byte("ty"), UserID: []byte("us"), AppID: []byte("ap"),
		ClusterID: []byte("cl"),
	}
	if got, err := ParseProperties([]byte(allProperties)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestMalformedPropertiesAreRefused(t *testing.T) {
	malformed := []string{allProperties + "x", "\x00\x01", "\x20\x00\x00\x00\x00\x03\x01a?"}
	for length := range len(allProperties) {
		malformed = append(malformed, allProperties[:length])
	}
	for _, raw := range malformed {
		if _, err := ParseProperties([]byte(raw)); err == nil {
			t.Errorf("%q was accepted", raw)
		}
	}
}

func TestReadingAMessageDoesNotAllocate(t *testing.T) {
	raw := (&Properties{Flags: FlagHeaders, Headers: fieldsOf(everyType())}).Append(nil)
	allocations := testing.AllocsPerRun(100, func() {
		p, err := ParseProperties(raw)
		if _, found := FindField(p.Headers, "CC"); found || err != nil {
			t.Fatal(found, err)
		}
	})
	if allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

func FuzzParseProperties(f *testing.F) {
	f.Add([]byte(allProperties))
	f.Add([]byte{0, 0})
	f.Add((&Properties{Flags: FlagHeaders | FlagPriority, Headers: fieldsOf(everyType())}).Append(nil))
	f.Fuzz(func(t *testing.T, raw []byte) {
		p, err := ParseProperties(raw)
		if err != nil {
			return
		}
		if again := p.Append(nil); !bytes.Equal(again, raw) {
			t.Fatalf("%q came back as %q", raw, again)
		}
		if _, err := DecodeTable(p.Headers); err != nil {
			t.Fatalf("accepted headers do not decode: %v", err)
		}
	})
}
