// Package stomp is the frames of STOMP 1.0 to 1.2. It is no API.
//
//	COMMAND, and name:value for each header, each on a line | an empty line | body | a zero byte
//
// The body ends at its content-length or, without one, at the first zero byte.
package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Version is the number after the dot.
type Version uint8

// The versions.
const (
	V10 Version = iota
	V11
	V12
)

func (v Version) String() string { return "1." + strconv.Itoa(int(v)) }

// Frame is one in either direction.
type Frame struct {
	Command string
	Headers []Header
	Body    []byte
}

// Header is one without its escapes.
type Header struct{ Name, Value string }

// MaxHeaders bounds those of a frame that is read.
const MaxHeaders = 256

const contentLength = "content-length"

// Lookup returns the first header of a name, which is the one that counts.
func (f *Frame) Lookup(name string) (value string, present bool) {
	if at := slices.IndexFunc(f.Headers, func(h Header) bool { return h.Name == name }); at >= 0 {
		return f.Headers[at].Value, true
	}
	return "", false
}

// Get is Lookup for a header that is as good as absent when it is empty.
func (f *Frame) Get(name string) string {
	value, _ := f.Lookup(name)
	return value
}

// Add appends a header.
func (f *Frame) Add(name, value string) { f.Headers = append(f.Headers, Header{name, value}) }

// HeadSize returns the bytes up to the body, or 0 if b ends before it. It looks for the empty line from an offset on,
// so that a head which trickles in is searched once.
func HeadSize(b []byte, from int) int {
	for at := max(from-2, 0); ; {
		end := bytes.IndexByte(b[at:], '\n')
		if end < 0 {
			return 0
		}
		if at += end + 1; bytes.HasPrefix(b[at:], []byte("\n")) {
			return at + 1
		} else if bytes.HasPrefix(b[at:], []byte("\r\n")) {
			return at + 2
		}
	}
}

// ParseHead reads what HeadSize has measured, and returns the length of the body, or -1 if it has none. It reuses the list of headers.
func (f *Frame) ParseHead(head []byte, version Version) (length int, err error) {
	*f = Frame{Headers: f.Headers[:0]}
	if bytes.IndexByte(head, 0) >= 0 {
		return 0, errors.New("a frame ends before its headers do")
	}
	for line := range strings.Lines(string(head)) {
		switch line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); {
		case f.Command == "":
			f.Command = line
		case line == "":
		case len(f.Headers) == MaxHeaders:
			return 0, fmt.Errorf("a frame has more than %d headers", MaxHeaders)
		default:
			if err := f.addLine(line, version); err != nil {
				return 0, err
			}
		}
	}
	text, given := f.Lookup(contentLength)
	if !given {
		return -1, nil
	}
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 62)
	if err != nil {
		return 0, fmt.Errorf("content-length is %.40q, expected a number of bytes", text)
	}
	return int(n), nil
}

func (f *Frame) addLine(line string, version Version) error {
	name, value, found := strings.Cut(line, ":")
	if !found || name == "" {
		return fmt.Errorf("the header %.40q is not a name, a colon and a value", line)
	}
	if version == V10 { // So is every CONNECT, for the sake of that version.
		if f.Command != "CONNECT" && f.Command != "STOMP" || name != "passcode" {
			value = strings.TrimLeft(value, " ")
		}
		f.Add(name, value)
		return nil
	}
	name, nameValid := unescape(name)
	value, valueValid := unescape(value)
	if !nameValid || !valueValid {
		return fmt.Errorf(`the header %.40q has a backslash that is not one of \\, \c, \n or \r`, line)
	}
	f.Add(name, value)
	return nil
}

func unescape(text string) (_ string, valid bool) {
	if !strings.Contains(text, `\`) {
		return text, true
	}
	plain := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '\\' {
			if i++; i == len(text) || strings.IndexByte(`\cnr`, text[i]) < 0 {
				return "", false
			}
			b = "\\:\n\r"[strings.IndexByte(`\cnr`, text[i])]
		}
		plain = append(plain, b)
	}
	return string(plain), true
}

// escapers keep any text within its header. What a version cannot carry is spelt as a later one would, or replaced.
var escapers = [...]*strings.Replacer{
	V10: strings.NewReplacer("\n", `\n`, "\r", `\r`, "\x00", "\uFFFD"),
	V11: strings.NewReplacer("\n", `\n`, "\r", " ", "\x00", "\uFFFD", `\`, `\\`, ":", `\c`),
	V12: strings.NewReplacer("\n", `\n`, "\r", `\r`, "\x00", "\uFFFD", `\`, `\\`, ":", `\c`),
}

// Append encodes the frame, with a content-length if its command may have a body.
func (f *Frame) Append(dst []byte, version Version) []byte {
	escape := func(text string) string { return escapers[version].Replace(strings.ToValidUTF8(text, "\uFFFD")) }
	dst = append(append(dst, f.Command...), '\n')
	if f.Body != nil || f.Command == "MESSAGE" {
		dst = append(strconv.AppendInt(append(dst, contentLength+":"...), int64(len(f.Body)), 10), '\n')
	}
	for _, h := range f.Headers {
		dst = append(append(dst, strings.ReplaceAll(escape(h.Name), ":", `\c`)...), ':')
		dst = append(append(dst, escape(h.Value)...), '\n')
	}
	return append(append(append(dst, '\n'), f.Body...), 0)
}

// Cut measures the first of the frames and heart-beats that Append and a server have written, and says whether it is text.
func Cut(frames []byte) (size int, text bool) {
	if frames[0] == '\n' {
		return 1, true
	}
	_, headers, _ := bytes.Cut(frames, []byte("\n"))
	var length int
	if number, given := bytes.CutPrefix(headers, []byte(contentLength+":")); given {
		length, _ = strconv.Atoi(string(number[:bytes.IndexByte(number, '\n')]))
	}
	size = HeadSize(frames, 0) + length + 1
	return size, utf8.Valid(frames[:size])
}
