// Package text carries AMQP's names, which are any bytes, through formats that hold only UTF-8.
//
// Such a byte is written as \xNN, and the spelling then ends in Mark. Every other name stays as it is,
// backslashes and all, unless it ends in Mark itself. So no two names share a spelling.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	escapePattern = `\\x[0-9a-f]{2}`
	escapeLength  = len(`\xNN`)
)

// Mark ends a spelling that has escapes. It is the replacement character, in which no real name ends.
const Mark = "\uFFFD"

var escapes = regexp.MustCompile(escapePattern)

// Escape returns the UTF-8 spelling of a name.
func Escape(name string) string {
	if utf8.ValidString(name) && !strings.HasSuffix(name, Mark) {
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
	return spelling.String() + Mark
}

// Unescape undoes Escape. It takes an escape for any byte, so a client can hide a slash from a proxy.
func Unescape(spelling string) string {
	spelling, marked := strings.CutSuffix(spelling, Mark)
	if !marked {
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
