package text

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestSpellings(t *testing.T) {
	for name, want := range map[string]string{
		"orders/é \"1\"\n": "orders/é \"1\"\n",
		`C:\x\xylo\x41`:    `C:\x\xylo\x41`,
		"a\xffb\xc3":       `a\xffb\xc3` + Mark,
		`a\xffb`:           `a\xffb`,
		"\\xff\xff":        `\x5cxff\xff` + Mark,
		Mark:               Mark + Mark,
	} {
		if got := Escape(name); got != want {
			t.Errorf("%q is spelt %q, want %q", name, got, want)
		}
	}
}

func TestEveryNameComesBackFromUTF8(t *testing.T) {
	parts := rapid.SliceOf(rapid.SampledFrom([]string{`\`, "x", "5c", "ff", "\xff", "\xc3", "\xa9", `\x`, "a", "2f", Mark}))
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(parts.Draw(t, "parts"), "")
		if spelling := Escape(name); !utf8.ValidString(spelling) || Unescape(spelling) != name {
			t.Fatalf("%q is spelt %q and comes back as %q", name, spelling, Unescape(spelling))
		}
	})
}
