package message

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	goamqp "github.com/Azure/go-amqp"
	"pgregory.net/rapid"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func encoded10(m *Message) []byte { return append(m.AppendAMQP10(nil, Handover{}), m.Body...) }

// checkTo10 holds a message of 0-9-1 to our decoder, to another's, and to the standard's rules for text.
func checkTo10(t failer, m *Message) Message {
	t.Helper()
	encoded := encoded10(m)
	converted, err := ParseAMQP10(encoded)
	if err != nil {
		t.Fatalf("%q cannot be decoded: %v", encoded, err)
	}
	s, _ := amqp10.ParseHead(converted.Properties)
	for _, section := range []amqp10.Value{s.Annotations, s.Properties, s.ApplicationProperties} {
		checkValue(t, section)
	}
	if view, _ := m.View(); string(view.Type) != EncodedType {
		var theirs goamqp.Message
		if err := theirs.UnmarshalBinary(encoded); err != nil || !bytes.Equal(theirs.GetData(), m.Body) {
			t.Fatalf("go-amqp read %q as %+v: %v", encoded, theirs, err)
		}
	}
	return converted
}

func checkValue(t failer, v amqp10.Value) {
	if v.Kind() == amqp10.KindString && !utf8.Valid(v.Bytes()) || v.Kind() == amqp10.KindSymbol && !isASCII(v.Text()) {
		t.Fatalf("%q is no text of its type", v.Bytes())
	}
	seen := map[string]bool{}
	for key := range v.Entries() {
		if seen[key.Text()] {
			t.Fatalf("a map has %q twice", key.Bytes())
		}
		seen[key.Text()] = true
	}
	for element := range v.Elements() {
		checkValue(t, element)
	}
}

// checkTo091 holds a message of 1.0 to what clients of 0-9-1 can read, and to its bare part staying as it is.
func checkTo091(t failer, m *Message) {
	t.Helper()
	converted := m.As091()
	view, err := converted.View()
	if err != nil || view.Timestamp > lastSecond || m.Deliverable() && len(converted.Properties) > MaxProperties {
		t.Fatalf("%q became %q: %v", m.Properties, converted.Properties, err)
	}
	headers, _ := amqp.DecodeTable(view.Headers)
	checkField(t, headers)
	s, _ := amqp10.ParseHead(m.Properties)
	bare, changed := string(s.Bare)+string(m.Body), *m
	view.SetHeaders(amqp.Table{"x-death": []any{amqp.Table{"queue": "q"}}})
	view.Flags &^= amqp.FlagExpiration
	changed.SetView(&view)
	if _, err := ParseAMQP10(encoded10(&changed)); err != nil || !strings.HasSuffix(string(encoded10(&changed)), bare) {
		t.Fatalf("as a dead letter, %q became %q: %v", m.Properties, changed.Properties, err)
	}
}

func checkField(t failer, field any) {
	switch v := field.(type) {
	case amqp.Table:
		for name, inner := range v {
			if checkField(t, inner); !utf8.ValidString(name) {
				t.Fatalf("the name %q is not UTF-8", name)
			}
		}
	case []any:
		for _, inner := range v {
			checkField(t, inner)
		}
	case amqp.Timestamp:
		if v > lastSecond {
			t.Fatalf("the timestamp %d is beyond what clients read", v)
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			t.Fatalf("a float is %v", v)
		}
	}
}

func fields(depth int) *rapid.Generator[any] {
	return rapid.Custom(func(t *rapid.T) any {
		n := rapid.Uint32().Draw(t, "n")
		choices := []any{n%2 == 0, int8(n), uint8(n), int16(n), uint16(n), int32(n), n, -int64(n), float32(n), float64(n), amqp.Timestamp(n), string(rapid.SliceOf(rapid.Byte()).Draw(t, "text"))}
		if depth > 0 {
			choices = append(choices, append([]any{}, rapid.SliceOfN(fields(depth-1), 0, 3).Draw(t, "array")...), tables("", depth-1).Draw(t, "table"))
		}
		return rapid.SampledFrom(choices).Draw(t, "field")
	})
}

func tables(prefix string, depth int) *rapid.Generator[amqp.Table] {
	return rapid.Custom(func(t *rapid.T) amqp.Table {
		return rapid.MapOfN(rapid.StringMatching(prefix+"[e-h]{1,3}"), fields(depth), 0, 4).Draw(t, "fields")
	})
}

func TestAMessageOf091ComesBackFrom10AsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func(name string) []byte { return []byte(rapid.StringMatching("[a-z/%é ]{0,9}").Draw(t, name)) }
		view := View{
			Flags: rapid.Uint16().Draw(t, "flags")&^(amqp.FlagClusterID|amqp.FlagHeaders|3) | amqp.FlagDeliveryMode, DeliveryMode: Persistent, Priority: 9,
			ContentType: []byte("text/plain"), ContentEncoding: []byte("gzip"), Expiration: []byte("1000"), Timestamp: 1 << 31, UserID: []byte("guest"),
			CorrelationID: []byte("urn:uuid:00112233-4455-6677-8899-aabbccddeeff"), ReplyTo: text("reply-to"), MessageID: text("id"), Type: text("type"), AppID: text("app"),
		}
		for _, headers := range []amqp.Table{tables("", 0).Draw(t, "plain"), tables("x-", 3).Draw(t, "nested")} {
			if len(headers) > 0 {
				view.SetHeaders(headers)
			}
		}
		m := Message{Properties: view.Append(nil), Body: text("body")}
		converted := checkTo10(t, &m)
		checkTo091(t, &converted)
		if back := converted.As091(); !bytes.Equal(back.Properties, m.Properties) || !bytes.Equal(back.Body, m.Body) {
			t.Fatalf("%q came back as %q", m.Properties, back.Properties)
		}
	})
}

func TestValuesThatTheOtherProtocolLacks(t *testing.T) {
	for encoded, want := range map[string]any{
		"\x98" + strings.Repeat("\xab", 16): "urn:uuid:abababab-abab-abab-abab-abababababab", "\x73\x00\x00\x00\xe9": "é", "\x74abcd": "abcd",
		"\x80" + strings.Repeat("\xff", 8): "18446744073709551615", "\x83" + strings.Repeat("\xff", 8): int64(-1), "\x72\x7f\x80\x00\x00": "+Inf",
	} {
		if v, _, _ := amqp10.Decode([]byte(encoded)); FieldOf(v) != want {
			t.Errorf("%q became %#v, want %#v", encoded, FieldOf(v), want)
		}
	}
	if f, _ := ValueOf(amqp.Decimal{Scale: 2, Value: 150}).Float(); f != 1.5 {
		t.Errorf("the decimal 1.50 became %v", f)
	}
}

var awkward = amqp.Table{
	"x-death": []any{amqp.Table{"queue": 1, "routing-keys": []any{"k", nil}, "time": amqp.Timestamp(5)}, 7}, "x-opt-deaths": "mine", "CC": []any{"a"}, "x-cc": 1,
	"x-é": amqp.Decimal{Scale: 200}, "\xff": "\xff", "?": nil, "t": amqp.Timestamp(math.MaxUint64), "x-table": amqp.Table{"\xfe": math.NaN(), "é": []byte{0}},
}

func FuzzTo10(f *testing.F) {
	view := View{Flags: 0xfffc, Type: []byte(EncodedType), ContentType: []byte("é"), ReplyTo: []byte("\xff"), Expiration: []byte("315360000000")}
	view.SetHeaders(awkward)
	f.Add(view.Append(nil), []byte("\x00\x53\x77\x41"))
	view.Type = nil
	f.Add(view.Append(nil), []byte("body"))
	f.Fuzz(func(t *testing.T, properties, body []byte) {
		m := Message{Properties: properties, Body: body}
		if _, err := m.View(); err == nil {
			checkTo10(t, &m)
		}
	})
}

func FuzzTo091(f *testing.F) {
	view := View{Flags: 0xfffc}
	view.SetHeaders(awkward)
	f.Add(encoded10(&Message{Properties: view.Append(nil), Body: []byte("body")}))
	f.Add([]byte("\x00\x53\x71\xc1\x01\x00\x00\x53\x73\xc0\x03\x01\xa0\x00\x00\x53\x74\xc1\x07\x02\x44\xe0\x03\x01\x50\x01\x00\x53\x76\x45\x00\x53\x78\x40"))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		m, err := ParseAMQP10(encoded)
		if err == nil {
			_, err = m.View()
		}
		if err == nil {
			checkTo091(t, &m)
		}
	})
}
