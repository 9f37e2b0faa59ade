package jsondoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxDepth bounds the nesting of objects and lists.
const maxDepth = 32

// Parse reads a document that is one object. It is UTF-8, or UTF-16 with a byte-order mark.
// A value can take a hundred times the bytes of its text, so maxValues bounds their number.
func Parse(data []byte, maxValues int) (_ *Object, err error) {
	if data, err = toUTF8(data); err != nil {
		return nil, err
	}
	p := parser{data: data, decoder: json.NewDecoder(bytes.NewReader(data)), line: 1, maxValues: maxValues}
	p.decoder.UseNumber()
	if err := p.checkText(); err != nil {
		return nil, err
	}
	value, err := p.value(0)
	if err != nil {
		return nil, err
	}
	object, ok := value.(*Object)
	if !ok {
		return nil, fmt.Errorf("the document is %s, expected a JSON object", describe(value))
	}
	return object, nil
}

// Wrap makes a document that is any JSON value the one field of an object. Whoever parses that finds its mistakes.
func Wrap(field string, data []byte) ([]byte, error) {
	data, err := toUTF8(data)
	return fmt.Appendf(nil, "{%q: %s}", field, data), err
}

func toUTF8(data []byte) (_ []byte, err error) {
	if len(data) > 0 && data[0] >= utf8.RuneSelf { // Only then can there be a mark, and the transform copies.
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return data, err
}

// parser builds values that are nil, bool, json.Number, string, []any or *Object.
type parser struct {
	data    []byte
	decoder *json.Decoder
	counted int // bytes whose line breaks are in line
	line    int

	values, maxValues int
}

// lineAt takes offsets that never fall.
func (p *parser) lineAt(offset int64) int {
	p.line += bytes.Count(p.data[p.counted:offset], []byte("\n"))
	p.counted = int(offset)
	return p.line
}

func (p *parser) checkText() error {
	if len(bytes.TrimSpace(p.data)) == 0 {
		return errors.New("the document is empty, expected a JSON object")
	}
	for i := 0; i < len(p.data); {
		r, size := utf8.DecodeRune(p.data[i:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return fmt.Errorf("line %d is not UTF-8: save the file in that encoding", p.lineAt(int64(i)))
		}
		i += size
	}
	if json.Valid(p.data) {
		return nil
	}
	// Unlike the tokens, Unmarshal says where a mistake is.
	err := json.Unmarshal(p.data, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := max(syntax.Offset-1, 0)
		return fmt.Errorf("line %d is not valid JSON: %w%s", p.lineAt(at), err, hint(p.data[:at], p.data[at]))
	}
	return err
}

func hint(before []byte, found byte) string {
	switch {
	case found == '/' || found == '#':
		return " (JSON has no comments)"
	case found == '\'' || found >= utf8.RuneSelf:
		return ` (JSON takes plain spaces and straight " quotes)`
	case (found == '}' || found == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return " (remove the comma before it)"
	case bytes.HasSuffix(before, []byte(`\`)):
		return " (write a backslash twice)"
	}
	return ""
}

func (p *parser) value(depth int) (any, error) {
	token, err := p.decoder.Token()
	switch p.values++; {
	case err != nil:
		return nil, err
	case p.values > p.maxValues:
		return nil, fmt.Errorf("the document has more than %d values by line %d", p.maxValues, p.lineAt(p.decoder.InputOffset()))
	case token != json.Delim('{') && token != json.Delim('['):
		return token, nil
	case depth == maxDepth:
		return nil, fmt.Errorf("line %d is nested more than %d deep", p.lineAt(p.decoder.InputOffset()), maxDepth)
	case token == json.Delim('{'):
		return p.object(depth + 1)
	}
	list := []any{}
	for p.decoder.More() {
		element, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		list = append(list, element)
	}
	_, err = p.decoder.Token()
	return list, err
}

func (p *parser) object(depth int) (*Object, error) {
	o := &Object{line: p.lineAt(p.decoder.InputOffset()), fields: map[string]any{}}
	for p.decoder.More() {
		token, err := p.decoder.Token()
		if err != nil {
			return nil, err
		}
		name, _ := token.(string)
		if _, twice := o.fields[name]; twice {
			return nil, fmt.Errorf("line %d gives the field %.64q a second time: keep one", p.lineAt(p.decoder.InputOffset()), name)
		}
		if o.fields[name], err = p.value(depth); err != nil {
			return nil, err
		}
	}
	_, err := p.decoder.Token()
	return o, err
}
