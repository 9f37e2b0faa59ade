package jsondoc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/text"
)

// Object is a JSON object that is read field by field. A field that is absent or null gives the
// fallback. The first mistake is kept for Err, so that reading needs one check at its end.
// Case does not matter in a field's name, and - is the same as _.
type Object struct {
	line   int
	fields map[string]any
	read   map[string]bool
	err    error

	parent *Object // of a nested object, which reports there
	path   string
}

// Line is where the object begins.
func (o *Object) Line() int { return o.line }

// Err returns the first mistake that reading met.
func (o *Object) Err() error { return o.err }

// Fail records a mistake in a field. The problem continues a sentence that starts with its name.
func (o *Object) Fail(field, problem string, args ...any) {
	if o.parent != nil {
		o.parent.Fail(o.path+"."+field, problem, args...)
	}
	o.err = cmp.Or(o.err, fmt.Errorf("%s %s", field, fmt.Sprintf(problem, args...)))
}

func (o *Object) mistyped(field string, value any, expected string) {
	o.Fail(field, "is %s, expected %s", describe(value), expected)
}

func (o *Object) get(field string) (value any) {
	found := false
	for name, candidate := range o.fields {
		if len(name) != len(field) || !strings.EqualFold(strings.ReplaceAll(name, "-", "_"), strings.ReplaceAll(field, "-", "_")) {
			continue
		}
		if found {
			o.Fail(field, "is given in two spellings: keep one")
		}
		if o.read == nil {
			o.read = map[string]bool{}
		}
		value, found, o.read[name] = candidate, true, true
	}
	return value
}

// Has reports whether the field is there and not null. It then counts as read.
func (o *Object) Has(field string) bool { return o.get(field) != nil }

// Require records a mistake for a field that is absent.
func (o *Object) Require(fields ...string) {
	for _, field := range fields {
		if !o.Has(field) {
			o.Fail(field, "is missing")
		}
	}
}

// Fields returns the names of all fields, sorted.
func (o *Object) Fields() []string { return slices.Sorted(maps.Keys(o.fields)) }

// Unread returns the fields that nothing has asked for, sorted.
func (o *Object) Unread() []string {
	return slices.DeleteFunc(o.Fields(), func(name string) bool { return o.read[name] })
}

// IsText reports whether the field holds a string.
func (o *Object) IsText(field string) bool {
	_, is := o.get(field).(string)
	return is
}

// Text reads a string, or a number as it is written.
func (o *Object) Text(field, fallback string) string {
	switch value := o.get(field).(type) {
	case nil:
	case string:
		return value
	case json.Number:
		return value.String()
	default:
		o.mistyped(field, value, "a string")
	}
	return fallback
}

// Name is Text for a name in the spelling of package text.
func (o *Object) Name(field, fallback string) string {
	return text.Unescape(o.Text(field, text.Escape(fallback)))
}

// Word is Text for one of a few keywords, in lower case.
func (o *Object) Word(field, fallback string) string {
	return strings.ToLower(strings.TrimSpace(o.Text(field, fallback)))
}

// Bool reads true or false, with or without quotes.
func (o *Object) Bool(field string, fallback bool) bool {
	value := o.get(field)
	if value == nil {
		return fallback
	}
	truth, err := strconv.ParseBool(strings.TrimSpace(fmt.Sprint(value)))
	if err != nil {
		o.mistyped(field, value, "true or false")
	}
	return truth
}

// Int reads a whole number, with or without quotes.
func (o *Object) Int(field string, fallback int64) int64 {
	value := o.get(field)
	if value == nil {
		return fallback
	}
	n, ok := WholeNumber(value)
	if !ok {
		o.mistyped(field, value, "a whole number")
	}
	return n
}

// WholeNumber reads 5, "5", 5.0 or 5e0. It refuses "5.000", which some people write for 5000.
func WholeNumber(value any) (int64, bool) {
	const exact = 1 << 53
	switch v := value.(type) {
	case int64:
		return v, true
	case float64:
		return int64(v), v == math.Trunc(v) && math.Abs(v) <= exact
	case json.Number:
		return WholeNumber(number(v))
	case string:
		n, err := strconv.ParseInt(strings.TrimSpace(v), 10, 64)
		return n, err == nil
	}
	return 0, false
}

// Tags reads a list of strings, or one string with commas.
func (o *Object) Tags(field string, fallback []string) (tags []string) {
	value := o.get(field)
	if value == nil {
		return fallback
	}
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	for _, element := range list {
		joined, ok := element.(string)
		if !ok {
			o.mistyped(field, element, "strings")
		}
		for tag := range strings.SplitSeq(joined, ",") {
			if tag = strings.TrimSpace(tag); tag != "" {
				tags = append(tags, text.Unescape(tag))
			}
		}
	}
	return tags
}

// Object reads a nested object, which is empty if absent. Erlang writes an empty one as [].
func (o *Object) Object(field string) *Object {
	value := o.get(field)
	nested, ok := value.(*Object)
	if !ok {
		if list, isList := value.([]any); value != nil && (!isList || len(list) > 0) {
			o.mistyped(field, value, "an object")
		}
		nested = &Object{}
	}
	nested.parent, nested.path = o, field
	return nested
}

// Objects reads a list of objects, each of which keeps its own mistakes. One object counts as a list.
func (o *Object) Objects(field string) (objects []*Object) {
	switch value := o.get(field).(type) {
	case nil:
	case *Object:
		if len(value.fields) > 0 {
			objects = append(objects, value)
		}
	case []any:
		for i, element := range value {
			object, ok := element.(*Object)
			if !ok {
				o.mistyped(fmt.Sprintf("%s[%d]", field, i), element, "an object")
				return nil
			}
			objects = append(objects, object)
		}
	default:
		o.mistyped(field, value, "a list of objects")
	}
	return objects
}

// JSON returns a field's value, encoded with sorted keys.
func (o *Object) JSON(field string) string {
	encoded, _ := json.Marshal(o.get(field)) // It was JSON a moment ago.
	return string(encoded)
}

// MarshalJSON implements json.Marshaler.
func (o *Object) MarshalJSON() ([]byte, error) { return json.Marshal(o.fields) }

// describe quotes a string, so a field that may hold a secret must be read with Text, which takes any.
func describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case *Object:
		return "an object"
	case []any:
		return "a list"
	case string:
		return fmt.Sprintf("%.64q", v)
	}
	return fmt.Sprintf("%.64s", fmt.Sprint(value))
}
