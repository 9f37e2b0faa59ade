// Package text carries AMQP's names, which are any bytes, through formats that hold only UTF-8.
//
// A byte that is not UTF-8 is written as \xNN. No two names share a spelling, because a backslash
// that would read as such an escape is written as \x5c. Every other name stays as it is.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	escapePattern = `\\x(?:[89a-f][0-9a-f]|5c)`
	escapeLength  = len(`\xNN`)
)

var escapes = regexp.MustCompile(escapePattern)

// Escape returns the UTF-8 spelling of a name.
func Escape(name string) string {
	if utf8.ValidString(name) && !strings.Contains(name, `\x`) {
		return name
	}
	var spelling strings.Builder
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 || r == '\\' && escapes.MatchString(name[:min(len(name), escapeLength)]) {
			fmt.Fprintf(&spelling, `\x%02x`, name[0])
		} else {
			spelling.WriteString(name[:size])
		}
		name = name[size:]
	}
	return spelling.String()
}

// Unescape undoes Escape.
func Unescape(spelling string) string {
	if !strings.Contains(spelling, `\x`) {
		return spelling
	}
	return escapes.ReplaceAllStringFunc(spelling, func(escape string) string {
		value, _ := strconv.ParseUint(escape[len(`\x`):], 16, 8) // The pattern has checked it.
		return string([]byte{byte(value)})
	})
}

// Name is a string that JSON holds in its escaped spelling.
type Name string

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) { return []byte(Escape(string(n))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(spelling []byte) error {
	*n = Name(Unescape(string(spelling)))
	return nil
}
