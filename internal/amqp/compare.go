package amqp

import (
	"maps"
	"math"
	"slices"
)

// Integer returns the value of a field of any integer type. Clients choose widths as they please.
func Integer(v any) (int64, bool) {
	switch n := v.(type) {
	case int8:
		return int64(n), true
	case uint8:
		return int64(n), true
	case int16:
		return int64(n), true
	case uint16:
		return int64(n), true
	case int32:
		return int64(n), true
	case uint32:
		return int64(n), true
	case int64:
		return n, true
	case int:
		return int64(n), true
	}
	return 0, false
}

// Equal compares two field values. It ignores the width of integers, the width of floats and
// whether bytes came as a string. Every value equals itself, NaN included.
func Equal(a, b any) bool {
	switch x := a.(type) {
	case Table:
		y, ok := b.(Table)
		return ok && maps.EqualFunc(x, y, Equal)
	case []any:
		y, ok := b.([]any)
		return ok && slices.EqualFunc(x, y, Equal)
	}
	if x, ok := Integer(a); ok {
		y, ok := Integer(b)
		return ok && x == y
	}
	a, b = widen(a), widen(b)
	if x, ok := a.(float64); ok {
		y, ok := b.(float64)
		return ok && math.Float64bits(x) == math.Float64bits(y)
	}
	return a == b
}

// Fingerprint returns a map key that two tables share exactly if they are Equal.
func Fingerprint(t Table) string {
	if len(t) == 0 {
		return ""
	}
	return string(appendFields(nil, canonical(t).(Table)))
}

func canonical(value any) any {
	switch v := value.(type) {
	case Table:
		table := make(Table, len(v))
		for name, field := range v {
			table[name] = canonical(field)
		}
		return table
	case []any:
		array := make([]any, len(v))
		for i, element := range v {
			array[i] = canonical(element)
		}
		return array
	}
	if n, ok := Integer(value); ok {
		return n
	}
	return widen(value)
}

// widen leaves one type for floats and one for bytes.
func widen(value any) any {
	switch v := value.(type) {
	case []byte:
		return string(v)
	case float32:
		if math.IsNaN(float64(v)) {
			return math.NaN() // Processors differ in the bits that converting a NaN gives.
		}
		return float64(v)
	}
	return value
}
