package amqp

import "fmt"

// TypeName is RabbitMQ's word for the type of a field value, as refusals quote it.
func TypeName(value any) string {
	switch value.(type) {
	case bool:
		return "bool"
	case int8:
		return "byte"
	case uint8:
		return "unsignedbyte"
	case int16:
		return "short"
	case uint16:
		return "unsignedshort"
	case int32:
		return "signedint"
	case uint32:
		return "unsignedint"
	case int64, int:
		return "long"
	case float32:
		return "float"
	case float64:
		return "double"
	case Decimal:
		return "decimal"
	case Timestamp:
		return "timestamp"
	case string:
		return "longstr"
	case []byte:
		return "binary"
	case []any:
		return "array"
	case Table:
		return "table"
	}
	return "void"
}

// Describe prints a field value as refusals quote it.
func Describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "undefined"
	case []byte:
		return string(v)
	}
	return fmt.Sprint(value)
}

// Text is Describe for protocols whose headers are text. It reports false for a table, an array, a decimal or no value.
func Text(value any) (string, bool) {
	switch value.(type) {
	case nil, Table, []any, Decimal:
		return "", false
	}
	return Describe(value), true
}
