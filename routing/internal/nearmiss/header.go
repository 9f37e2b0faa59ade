package nearmiss

import (
	"fmt"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// maxValue is the longest header value that is compared, and so quoted, in bytes.
const maxValue = 255

// Headers are a message's headers, prepared for comparison with many bindings.
type Headers []header

type header struct {
	name  text
	value value
}

type value struct {
	field   any
	printed text // empty if it is too long
}

func newValue(field any) value {
	if printed := amqp.Describe(field); len(printed) <= maxValue {
		return value{field, newText(printed)}
	}
	return value{field: field}
}

// NewHeaders prepares a message's headers.
func NewHeaders(table amqp.Table) (headers Headers) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		headers = append(headers, header{newText(name), newValue(table[name])})
	}
	return headers
}

// Condition finds the header that comes nearest to having this name and, unless that is nil, this
// value. For a near miss it also returns a sentence that shows both.
func (h Headers) Condition(name string, field any) (best Miss, detail string) {
	wantedName, wanted := newText(name), newValue(field)
	best = far
	var nearest header
	for _, has := range h {
		if miss := has.name.compare(wantedName).Plus(has.value.compare(wanted)); miss.Cost < best.Cost {
			best, nearest = miss, has
		}
	}
	if !best.Near() {
		return best, ""
	}
	return best, fmt.Sprintf("the header %q%s differs from the binding's %q%s by %s",
		nearest.name.exact, nearest.value.quote(), name, wanted.quote(), best)
}

func (v value) compare(wanted value) Miss {
	_, isText := v.field.(string)
	_, wantsText := wanted.field.(string)
	switch {
	case wanted.field == nil || amqp.Equal(v.field, wanted.field):
		return Miss{}
	case v.printed.exact == "" || wanted.printed.exact == "":
		return far
	case isText && wantsText:
		return v.printed.compare(wanted.printed)
	case v.printed.folded == wanted.printed.folded && amqp.TypeName(v.field) != amqp.TypeName(wanted.field):
		return Miss{headerType, cosmeticCost}
	}
	return far
}

func (v value) quote() string {
	if v.field == nil || v.printed.exact == "" {
		return ""
	}
	return fmt.Sprintf(" = %q (%s)", v.printed.exact, amqp.TypeName(v.field))
}
