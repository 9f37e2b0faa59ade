package amqp

import (
	"bytes"
	"slices"
)

// FindField decodes the first field with this name and no other. It allocates nothing if there is
// none. Malformed fields count as absent.
func FindField(fields []byte, name string) (any, bool) {
	value, found := findRaw(fields, name)
	return value.decode(), found
}

// FindBytes is FindField for a string or a byte array, which it returns as a view.
func FindBytes(fields []byte, name string) ([]byte, bool) {
	value, _ := findRaw(fields, name)
	return value.data, value.tag == 'S' || value.tag == 'x'
}

func findRaw(fields []byte, name string) (rawValue, bool) {
	for len(fields) > 0 {
		found, value, rest, err := cutField(fields)
		if err != nil {
			break
		}
		if string(found) == name {
			if value.validate(2) != nil {
				break
			}
			return value, true
		}
		fields = rest
	}
	return rawValue{}, false
}

// SetFields returns new fields: those that neither set nor remove names, byte for byte and in their
// order, followed by those of set. Whatever follows a malformed field is dropped with it.
func SetFields(fields []byte, set Table, remove ...string) []byte {
	result := make([]byte, 0, len(fields))
	for len(fields) > 0 {
		name, _, rest, err := cutField(fields)
		if err != nil {
			break
		}
		if _, replaced := set[string(name)]; !replaced && !slices.Contains(remove, string(name)) {
			result = append(result, fields[:len(fields)-len(rest)]...)
		}
		fields = rest
	}
	return appendFields(result, set)
}

// Fields is a table that is already encoded, and so keeps its order. Decoding never yields one.
type Fields []byte

// InOrder encodes the named fields of a table, in that order.
func InOrder(t Table, names ...string) (fields Fields) {
	for _, name := range names {
		if value, present := t[name]; present {
			fields = appendValue(appendShortString(fields, name), value)
		}
	}
	return fields
}

// SortFields returns well-formed fields by name, each byte for byte.
func SortFields(fields []byte) []byte {
	type field struct{ name, whole []byte }
	var all []field
	for len(fields) > 0 {
		name, _, rest, err := cutField(fields)
		if err != nil {
			break
		}
		all, fields = append(all, field{name, fields[:len(fields)-len(rest)]}), rest
	}
	slices.SortStableFunc(all, func(a, b field) int { return bytes.Compare(a.name, b.name) })
	var sorted []byte
	for _, f := range all {
		sorted = append(sorted, f.whole...)
	}
	return sorted
}
