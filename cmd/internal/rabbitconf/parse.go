package rabbitconf

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is many times RabbitMQ's example with all its comments. More is refused.
const maxFileBytes = 1 << 20

// entry is one key and its value.
type entry struct {
	key, value string
	place      string // FILE:LINE
}

func (e entry) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %s", e.place, e.key, fmt.Sprintf(format, args...))
}

var (
	lineBreak = regexp.MustCompile(`\r\n|\r|\n`)
	keyForm   = regexp.MustCompile(`^[\w\\.\-@/$:]+$`)
	variable  = regexp.MustCompile(`\$\(\s*(\w+)\s*\)`)
)

// read returns the entries of files, and of the .conf files in folders. Of two with one key the later counts.
func read(paths []string) (entries []entry, err error) {
	for _, path := range paths {
		files := []string{path}
		if folder, err := os.ReadDir(path); err == nil {
			files = nil
			for _, file := range folder {
				if filepath.Ext(file.Name()) == ".conf" && file.Name()[0] != '.' {
					files = append(files, filepath.Join(path, file.Name()))
				}
			}
		}
		for _, file := range files {
			more, err := readFile(file)
			if err != nil {
				return nil, err
			}
			for _, e := range more {
				entries = append(slices.DeleteFunc(entries, func(earlier entry) bool { return earlier.key == e.key }), e)
			}
		}
	}
	return entries, nil
}

func readFile(path string) (entries []entry, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s has more than %d bytes, so it is no rabbitmq.conf", path, maxFileBytes)
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, err
	}
	for i, line := range lineBreak.Split(string(data), -1) {
		e := entry{place: fmt.Sprintf("%s:%d", path, i+1)}
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := e.parse(line); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// parse shows no part of a bad line but its key, since the rest may be a password.
func (e *entry) parse(line string) (err error) {
	key, value, found := strings.Cut(line, "=")
	e.key = strings.TrimSpace(key)
	switch {
	case line[0] == '[' || line[0] == '%':
		return fmt.Errorf("%s: this looks like advanced.config, in Erlang's terms: give the file of `key = value` lines", e.place)
	case strings.ContainsRune(line, 0):
		return fmt.Errorf("%s: the line is not UTF-8: save the file as that", e.place)
	case !found || !keyForm.MatchString(e.key):
		return fmt.Errorf("%s: expected `key = value`, or a comment after #", e.place)
	}
	if e.value, found = unquote(strings.TrimSpace(value)); !found {
		return e.errorf("the value's quote does not end, or is followed by more than a comment")
	}
	if e.value == "" {
		return e.errorf("there is no value: give one, or remove the line")
	}
	if !utf8.ValidString(e.value) {
		return e.errorf("the value is not UTF-8: save the file as that")
	}
	e.value = variable.ReplaceAllStringFunc(e.value, func(reference string) string {
		name := variable.FindStringSubmatch(reference)[1]
		value, set := os.LookupEnv(name)
		if !set {
			err = e.errorf("the environment variable %s is not set", name)
		}
		return value
	})
	return err
}

// unquote drops a comment, and the quotes around a value.
func unquote(value string) (_ string, ok bool) {
	if value == "" || value[0] != '\'' && value[0] != '"' {
		value, _, _ = strings.Cut(value, "#")
		return strings.TrimSpace(value), true
	}
	inner, rest, closed := strings.Cut(value[1:], value[:1])
	rest = strings.TrimSpace(rest)
	return inner, closed && (rest == "" || rest[0] == '#')
}
