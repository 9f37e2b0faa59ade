package jsondoc

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// Table reads an object as arguments or headers, which are nil if there are none. A number is an
// int64 if it is written as one, and otherwise a float64.
func (o *Object) Table(field string) amqp.Table {
	nested := o.Object(field)
	if len(nested.fields) == 0 {
		return nil
	}
	return o.table(field, nested)
}

func (o *Object) table(field string, from *Object) amqp.Table {
	table := make(amqp.Table, len(from.fields))
	for _, spelling := range from.Fields() {
		if name := text.Unescape(spelling); len(name) > amqp.MaxShortString {
			o.Fail(field, "has a key of %d bytes, expected at most %d", len(name), amqp.MaxShortString)
		} else {
			table[name] = o.fieldValue(field, from.fields[spelling])
		}
	}
	return table
}

func (o *Object) fieldValue(field string, value any) any {
	switch v := value.(type) {
	case string:
		return text.Unescape(v)
	case json.Number:
		n := number(v)
		if f, ok := n.(float64); ok && math.IsInf(f, 0) {
			o.Fail(field, "holds a number that is too large")
		}
		return n
	case *Object:
		return o.table(field, v)
	case []any:
		array := make([]any, len(v))
		for i, element := range v {
			array[i] = o.fieldValue(field, element)
		}
		return array
	}
	return value
}

func number(written json.Number) any {
	if n, err := written.Int64(); err == nil {
		return n
	}
	f, _ := written.Float64() // Out of range it is infinite.
	return f
}

// FromTable returns a table as encoding/json can write it, and never nil. Table reads it back as an
// equal one, except that timestamps and decimals become numbers, and NaN and infinities strings.
func FromTable(table amqp.Table) map[string]any {
	object := make(map[string]any, len(table))
	for name, value := range table {
		object[text.Escape(name)] = fromField(value)
	}
	return object
}

func fromField(value any) any {
	switch v := value.(type) {
	case string:
		return text.Escape(v)
	case []byte:
		return text.Escape(string(v))
	case float32:
		return fromFloat(float64(v))
	case float64:
		return fromFloat(v)
	case amqp.Decimal:
		return fromFloat(float64(v.Value) / math.Pow10(int(v.Scale)))
	case amqp.Table:
		return FromTable(v)
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = fromField(element)
		}
		return list
	}
	return value
}

// fromFloat keeps 2.0 apart from 2, as a headers exchange does.
func fromFloat(f float64) any {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Sprint(f)
	}
	written := strconv.FormatFloat(f, 'g', -1, 64)
	if !strings.ContainsAny(written, ".e") {
		written += ".0"
	}
	return json.Number(written)
}
