package amqp

import "slices"

// FindField decodes the first field with this name and no other. It allocates nothing if there is
// none. Malformed fields count as absent.
func FindField(fields []byte, name string) (any, bool) {
	for len(fields) > 0 {
		found, value, rest, err := cutField(fields)
		if err != nil {
			break
		}
		if string(found) == name {
			if value.validate(2) != nil {
				break
			}
			return value.decode(), true
		}
		fields = rest
	}
	return nil, false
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
