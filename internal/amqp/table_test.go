package amqp

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"testing"
)

func everyType() Table {
	return Table{
		"t": true, "false": false, "b": int8(-1), "B": uint8(255), "s": int16(-2), "u": uint16(65535),
		"I": int32(-3), "i": uint32(1 << 31), "l": int64(math.MinInt64), "f": float32(1.5), "d": 2.25,
		"D": Decimal{Scale: 2, Value: 314}, "S": "\xfftext", "x": []byte{0, 1}, "T": Timestamp(1700000000), "V": nil,
		"A": []any{int8(1), []any{}, Table{"": "unnamed"}}, "F": Table{"empty": Table{}},
	}
}

func fieldsOf(t Table) []byte { return AppendTable(nil, t)[4:] }

func nested(depth int) Table {
	if depth == 1 {
		return Table{}
	}
	return Table{"inner": nested(depth - 1)}
}

func TestEveryTypeSurvivesEncoding(t *testing.T) {
	fields := fieldsOf(everyType())
	got, err := DecodeTable(fields)
	clear(fields) // The table must not point into its input.
	if err != nil || !reflect.DeepEqual(got, everyType()) {
		t.Fatalf("got %#v, %v", got, err)
	}
}

func TestTablesAreEncodedSorted(t *testing.T) {
	got := AppendTable([]byte("kept"), Table{"b": []any{int16(258)}, "a": "hi"})
	if want := "kept\x00\x00\x00\x13\x01aS\x00\x00\x00\x02hi\x01bA\x00\x00\x00\x03s\x01\x02"; string(got) != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

var malformedFields = map[string]string{
	"name past the end":   "\x05ab",
	"no tag":              "\x01a",
	"unknown tag":         "\x01a?",
	"short integer":       "\x01aI\x00\x00",
	"short length":        "\x01aS\x00",
	"length of 4 GiB":     "\x01aS\xff\xff\xff\xffab",
	"bad array element":   "\x01aA\x00\x00\x00\x01l",
	"bad field in a nest": "\x01aF\x00\x00\x00\x01\x09",
}

func TestMalformedTablesAreRefused(t *testing.T) {
	for name, fields := range malformedFields {
		if table, err := DecodeTable([]byte(fields)); err == nil {
			t.Errorf("%s: decoded as %v", name, table)
		}
		if value, found := FindField([]byte(fields), "a"); found {
			t.Errorf("%s: found %v", name, value)
		}
	}
}

func TestDepthIsLimited(t *testing.T) {
	if _, err := DecodeTable(fieldsOf(nested(MaxDepth))); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := DecodeTable(fieldsOf(nested(MaxDepth + 1))); !errors.Is(err, errTooDeep) {
		t.Errorf("beyond the limit: %v", err)
	}
}

func TestFirstOfTwoFieldsCounts(t *testing.T) {
	fields := []byte("\x01ab\x01\x01ab\x02")
	table, _ := DecodeTable(fields)
	if found, _ := FindField(fields, "a"); table["a"] != int8(1) || found != int8(1) {
		t.Fatalf("decoded %v and found %v", table, found)
	}
}

func TestSetFieldsKeepsOtherBytes(t *testing.T) {
	// Encoding these afresh would reorder them and change L to l and 7 to 1.
	const z, a = "\x01zL\x00\x00\x00\x00\x00\x00\x00\x01", "\x01at\x07"
	got := SetFields([]byte(z+"\x03BCCV\x01nb\x01"+a+"\x03BCCV"), Table{"n": int8(2)}, "BCC")
	if want := z + a + "\x01nb\x02"; string(got) != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestEqualAndFingerprintAgree(t *testing.T) {
	for _, c := range []struct {
		a, b  any
		equal bool
	}{
		{int8(5), int64(5), true},
		{uint8(255), int8(-1), false},
		{int32(1), 1.0, false},
		{int64(1), Timestamp(1), false},
		{float32(1.5), 1.5, true},
		{math.NaN(), math.NaN(), true},
		{"a", []byte("a"), true},
		{"1", int8(1), false},
		{nil, false, false},
		{nil, Table{}, false},
		{[]any{int8(1)}, []any{uint32(1)}, true},
		{[]any{}, Table{}, false},
		{Table{"a": int16(1)}, Table{"a": int32(1)}, true},
		{Table{"a": nil}, Table{"b": nil}, false},
	} {
		samePrint := Fingerprint(Table{"v": c.a}) == Fingerprint(Table{"v": c.b})
		if Equal(c.a, c.b) != c.equal || Equal(c.b, c.a) != c.equal || samePrint != c.equal {
			t.Errorf("%#v and %#v: want equal = %v", c.a, c.b, c.equal)
		}
	}
}

func FuzzDecodeTable(f *testing.F) {
	f.Add(fieldsOf(everyType()))
	f.Add(fieldsOf(nested(MaxDepth + 1)))
	for _, fields := range malformedFields {
		f.Add([]byte(fields))
	}
	f.Fuzz(func(t *testing.T, fields []byte) {
		FindField(fields, "a")
		changed := SetFields(fields, Table{"added": true}, "a")
		table, err := DecodeTable(fields)
		if err != nil {
			return
		}
		again, err := DecodeTable(fieldsOf(table))
		if err != nil || !Equal(table, again) || Fingerprint(table) != Fingerprint(again) {
			t.Fatalf("%v came back as %v, %v", table, again, err)
		}
		for name, value := range table {
			if found, ok := FindField(fields, name); !ok || !Equal(found, value) {
				t.Fatalf("field %q is %v, but FindField gives %v", name, value, found)
			}
		}
		if !bytes.Equal(SetFields(fields, nil), fields) {
			t.Fatal("setting nothing changed the fields")
		}
		table["added"] = true
		delete(table, "a")
		if got, err := DecodeTable(changed); err != nil || !Equal(got, table) {
			t.Fatalf("SetFields gave %v, %v; want %v", got, err, table)
		}
	})
}
