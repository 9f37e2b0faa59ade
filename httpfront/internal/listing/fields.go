package listing

import (
	"cmp"
	"reflect"
	"strings"
	"sync"
)

type field struct {
	index     []int
	omitEmpty bool
}

// knownFields maps a struct type to its fields by JSON name.
var knownFields sync.Map

func fieldsOf(t reflect.Type) map[string]field {
	if known, ok := knownFields.Load(t); ok {
		return known.(map[string]field)
	}
	fields := map[string]field{}
	for _, f := range reflect.VisibleFields(t) {
		if name, option, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields[name] = field{f.Index, option == "omitempty"}
		}
	}
	knownFields.Store(t, fields)
	return fields
}

// lookUp follows JSON names through structs and maps. The result is invalid if there is nothing there.
func lookUp(v reflect.Value, path []string) reflect.Value {
	for _, name := range path {
		switch v = concrete(v); v.Kind() {
		case reflect.Map:
			v = v.MapIndex(reflect.ValueOf(name).Convert(v.Type().Key()))
		case reflect.Struct:
			f, ok := fieldsOf(v.Type())[name]
			if !ok {
				return reflect.Value{}
			}
			var nilEmbedded error
			if v, nilEmbedded = v.FieldByIndexErr(f.index); nilEmbedded != nil || f.omitEmpty && v.IsZero() {
				return reflect.Value{}
			}
		default:
			return reflect.Value{}
		}
	}
	return concrete(v)
}

func concrete(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

// pick returns an object that has only the columns of item.
func pick(item reflect.Value, columns [][]string) map[string]any {
	picked := map[string]any{}
	for _, path := range columns {
		if v := lookUp(item, path); v.IsValid() {
			place(picked, path, v.Interface())
		}
	}
	return picked
}

// branch is an object that place made, as opposed to a map of the item's, which must not be altered.
type branch map[string]any

func place(object branch, path []string, value any) {
	if len(path) == 1 {
		object[path[0]] = value
		return
	}
	if object[path[0]] == nil {
		object[path[0]] = branch{}
	}
	if inner, ok := object[path[0]].(branch); ok { // Otherwise the whole of it was picked.
		place(inner, path[1:], value)
	}
}

// sortKey orders what is missing before numbers, and numbers before text.
type sortKey struct {
	rank   int
	number float64
	text   string
}

func keyOf(v reflect.Value) sortKey {
	switch {
	case v.CanInt():
		return sortKey{rank: 1, number: float64(v.Int())}
	case v.CanUint():
		return sortKey{rank: 1, number: float64(v.Uint())}
	case v.CanFloat():
		return sortKey{rank: 1, number: v.Float()}
	case v.Kind() == reflect.Bool && v.Bool():
		return sortKey{rank: 1}
	case v.Kind() == reflect.String:
		return sortKey{rank: 2, text: v.String()}
	default:
		return sortKey{}
	}
}

func (a sortKey) compare(b sortKey) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
}
