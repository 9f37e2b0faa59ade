package filter

import (
	"bytes"
	"cmp"
	"math"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// value is what an expression gives. The zero value is SQL's unknown, as of a field that is missing.
type value struct {
	kind    kind
	integer int64   // also a boolean
	float   float64 // of either kind of number
	text    []byte  // also binary
}

type kind uint8

const (
	unknown kind = iota
	boolean
	integer
	float
	text
)

func whole(n int64) value { return value{kind: integer, integer: n, float: float64(n)} }

func fraction(f float64) value {
	if math.IsNaN(f) {
		return value{}
	}
	return value{kind: float, float: f}
}

func truth(b bool) value {
	if b {
		return value{kind: boolean, integer: 1}
	}
	return value{kind: boolean}
}

func (v value) is(b bool) bool { return v.kind == boolean && v.integer != 0 == b }

func (v value) isNumber() bool { return v.kind == integer || v.kind == float }

func valueOf(v amqp10.Value) value {
	if n, ok := v.Signed(); ok {
		return whole(n)
	}
	if n, ok := v.Unsigned(); ok {
		return fraction(float64(n))
	}
	if f, ok := v.Float(); ok {
		return fraction(f)
	}
	if v.Kind() == amqp10.KindBool {
		return truth(v.Bool())
	}
	if b := v.Bytes(); b != nil {
		return value{kind: text, text: b}
	}
	return value{}
}

// compare reports false for values of unlike kinds.
func compare(a, b value) (order int, ordered bool) {
	switch {
	case a.kind != b.kind || a.kind == float:
		return cmp.Compare(a.float, b.float), a.isNumber() && b.isNumber()
	case a.kind == text:
		return bytes.Compare(a.text, b.text), true
	}
	return cmp.Compare(a.integer, b.integer), a.kind != unknown
}

// comparison is unknown if either side is. As in RabbitMQ, unlike values only differ.
func comparison(operator string, a, b value) value {
	order, ordered := compare(a, b)
	switch {
	case a.kind == unknown || b.kind == unknown:
		return value{}
	case operator == "=":
		return truth(ordered && order == 0)
	case operator == "<>" || operator == "!=":
		return truth(!ordered || order != 0)
	case !ordered || a.kind == boolean:
		return truth(false)
	}
	return truth(order == 0 && len(operator) == 2 || order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>')
}

// arithmetic goes over to floats where a whole number would overflow. Division always does.
func arithmetic(operator string, a, b value) value {
	bothWhole := a.kind == integer && b.kind == integer
	var exact int64
	var approximate float64
	switch {
	case !a.isNumber() || !b.isNumber():
		return value{}
	case operator == "+":
		exact, approximate = a.integer+b.integer, a.float+b.float
	case operator == "-":
		exact, approximate = a.integer-b.integer, a.float-b.float
	case operator == "*":
		exact, approximate = a.integer*b.integer, a.float*b.float
	case b.float == 0 || operator == "%" && !bothWhole:
		return value{}
	case operator == "/":
		return fraction(a.float / b.float)
	default:
		return whole(a.integer % b.integer)
	}
	if bothWhole && math.Abs(approximate-float64(exact)) < math.MaxInt32 {
		return whole(exact)
	}
	return fraction(approximate)
}

// logic is AND if false decides, and OR if true does.
func logic(decides bool, left, right expression) expression {
	return func(s *amqp10.Sections) value {
		a := left(s)
		if a.is(decides) {
			return a
		}
		if b := right(s); b.is(decides) || a.kind == boolean && b.kind == boolean {
			return b
		}
		return value{}
	}
}

func not(e expression) expression {
	return func(s *amqp10.Sections) value {
		if v := e(s); v.kind == boolean {
			return truth(v.is(false))
		}
		return value{}
	}
}
