package cli

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// printable escapes whatever a terminal would act on or hide, so that a name stays text on one line.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, width := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && width == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case strconv.IsPrint(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
		text = text[width:]
	}
	return out.String()
}
