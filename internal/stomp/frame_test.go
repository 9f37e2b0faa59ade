package stomp

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzFrames holds that a head ends in one place however it arrives, and that any text survives as a header or, where
// a version cannot carry it, at least stays one header.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("SEND\r\ndestination:/queue/a\r\na\\cb:\\n\\\\\r\ncontent-length:2\r\n\r\n\x00b\x00"), "name:", "line\r\n\x00\\", uint8(9))
	f.Add([]byte("CONNECT\nlogin: a:b\n\n\x00"), "n", "\xff", uint8(0))
	f.Fuzz(func(t *testing.T, raw []byte, name, value string, cut uint8) {
		size, first := HeadSize(raw, 0), min(int(cut), len(raw))
		if early := HeadSize(raw[:first], 0); early != 0 && early != size || early == 0 && HeadSize(raw, first) != size {
			t.Fatalf("a head of %d bytes ends elsewhere when it is cut at %d", size, first)
		}
		for version := range V12 + 1 {
			var read Frame
			if length, err := read.ParseHead(raw[:size], version); err == nil && (length < -1 || len(read.Headers) > MaxHeaders) {
				t.Fatalf("%d headers and a length of %d", len(read.Headers), length)
			}
			sent := Frame{Command: "MESSAGE", Headers: []Header{{"x" + name, value}}, Body: raw}
			encoded := sent.Append(nil, version)
			head := HeadSize(encoded, 0)
			length, err := read.ParseHead(encoded[:head], version)
			if err != nil || len(read.Headers) != 2 || length != len(raw) || !bytes.Equal(encoded[head:], append(slices.Clone(raw), 0)) {
				t.Fatalf("%q came back as %+v: %v", encoded, read, err)
			}
			if carried := utf8.ValidString(name) && utf8.ValidString(value) && !strings.Contains(name+value, "\x00"); version == V12 && carried && read.Headers[1] != sent.Headers[0] {
				t.Fatalf("%q came back as %q", sent.Headers[0], read.Headers[1])
			}
			if whole, text := Cut(slices.Concat(encoded, encoded)); whole != len(encoded) || text != utf8.Valid(raw) {
				t.Fatalf("%q is cut at %d, as text: %t", encoded, whole, text)
			}
		}
	})
}
