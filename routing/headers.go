package routing

import (
	"maps"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
)

const (
	headersType   = "headers"
	matchArgument = "x-match"
)

// headers matches the bindings whose arguments agree with the message's headers. It tries each.
type headers struct{ chain }

type headersRule struct {
	anyOf      bool
	conditions []headerCondition
}

type headerCondition struct {
	name  string
	value any // nil asks only that the header be present
}

func (*headers) prepare(b *binding) error {
	anyOf, withX, err := matchMode(b.arguments)
	if err != nil {
		return err
	}
	b.rule = &headersRule{anyOf: anyOf}
	for _, name := range slices.Sorted(maps.Keys(b.arguments)) {
		if name != matchArgument && (withX || !strings.HasPrefix(name, "x-")) {
			b.rule.conditions = append(b.rule.conditions, headerCondition{name, b.arguments[name]})
		}
	}
	return nil
}

func matchMode(arguments amqp.Table) (anyOf, withX bool, err error) {
	value, present := arguments[matchArgument]
	if !present {
		return false, false, nil
	}
	text, ok := value.(string)
	if !ok {
		return false, false, errs.New(errs.Invalid,
			"Invalid x-match field type %s (value %s); expected longstr", amqp.TypeName(value), amqp.Describe(value))
	}
	mode, withX := strings.CutSuffix(text, "-with-x")
	if mode != "all" && mode != "any" {
		return false, false, errs.New(errs.Invalid,
			"Invalid x-match field value %s; expected all, any, all-with-x, or any-with-x", erlangBinary(text))
	}
	return mode == "any", withX, nil
}

// erlangBinary quotes text as RabbitMQ's refusals do.
func erlangBinary(text string) string {
	if text == "" {
		return "<<>>"
	}
	return `<<"` + text + `">>`
}

func (h *headers) match(w *walk, properties *amqp.Properties) {
	if h.empty() {
		return
	}
	var table amqp.Table
	if properties != nil {
		table, _ = amqp.DecodeTable(properties.Headers) // ParseProperties has validated them.
	}
	for b := range h.all {
		if b.rule.matches(table) {
			w.follow(b)
		}
	}
}

func (r *headersRule) matches(table amqp.Table) bool {
	for _, c := range r.conditions {
		value, present := table[c.name]
		holds := present && (c.value == nil || amqp.Equal(c.value, value))
		if holds == r.anyOf {
			return holds // One that holds settles "any", and one that fails settles "all".
		}
	}
	return !r.anyOf
}
