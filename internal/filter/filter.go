package filter

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// Filter reports whether a message is wanted. It is safe for concurrent use.
type Filter func(*amqp10.Sections) bool

// MaxFields bounds the entries of one filter by properties.
const MaxFields = 16

// All passes what passes each of some filters. Of none it is nil.
func All(filters ...Filter) Filter {
	if len(filters) == 0 {
		return nil
	}
	return func(s *amqp10.Sections) bool {
		return !slices.ContainsFunc(filters, func(passes Filter) bool { return !passes(s) })
	}
}

// Properties wants every field in a map to match. They are application properties, or else those of the standard.
func Properties(fields amqp10.Value, application bool) (Filter, error) {
	var all []Filter
	for key, wanted := range fields.Clone().Entries() {
		read, known := applicationProperty(key.Text()), key.Bytes() != nil
		if !application {
			read, known = property(key.Text())
		}
		if !known || wanted.Kind() >= amqp10.KindList {
			return nil, fmt.Errorf("the field %.40q is unknown, or its value is a list or a map", key.Bytes())
		}
		matches := matcher(wanted)
		all = append(all, func(s *amqp10.Sections) bool { return matches(read(s)) })
	}
	if len(all) == 0 || len(all) > MaxFields {
		return nil, fmt.Errorf("expected a map of 1 to %d fields", MaxFields)
	}
	return All(all...), nil
}

// matcher takes null for anything, and a text that begins with &p: or &s: for a prefix or a suffix. && stands for &.
func matcher(wanted amqp10.Value) func(value) bool {
	reference := valueOf(wanted)
	if wanted.Kind() == amqp10.KindString {
		for mark, has := range map[string]func(s, part []byte) bool{"&p:": bytes.HasPrefix, "&s:": bytes.HasSuffix} {
			if part, ok := bytes.CutPrefix(reference.text, []byte(mark)); ok {
				return func(v value) bool { return v.kind == text && has(v.text, part) }
			}
		}
		if bytes.HasPrefix(reference.text, []byte("&&")) {
			reference.text = reference.text[1:]
		}
	}
	return func(v value) bool {
		order, ordered := compare(v, reference)
		return reference.kind == unknown || ordered && order == 0
	}
}

// expression gives a value for each message.
type expression func(*amqp10.Sections) value

func applicationProperty(name string) expression {
	return func(s *amqp10.Sections) value { return valueOf(s.ApplicationProperties.Get(name)) }
}

func property(name string) (_ expression, known bool) {
	field := slices.Index(amqp10.PropertyNames[:], name)
	return func(s *amqp10.Sections) value {
		var fields [amqp10.PropertyCount]amqp10.Value
		s.Properties.Fields(fields[:])
		return valueOf(fields[field])
	}, field >= 0
}

func priority(s *amqp10.Sections) value {
	const byDefault = 4
	if header, _ := s.ParseHeader(); header.Priority.Set {
		return whole(int64(header.Priority.Value))
	}
	return whole(byDefault)
}
