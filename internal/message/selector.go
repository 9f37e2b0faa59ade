package message

import (
	"math/big"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Selector names the part of a message that a queue orders or shares by: "routing-key" or
// "header:NAME". The empty one selects nothing.
type Selector string

// ByRoutingKey selects the key with which a message is delivered.
const ByRoutingKey Selector = "routing-key"

const headerPrefix = "header:"

// Header returns the name of the header that it selects, if it does.
func (s Selector) Header() (name string, ok bool) { return strings.CutPrefix(string(s), headerPrefix) }

// Valid is false for a name with space around it, which is a slip that would match no message.
func (s Selector) Valid() bool {
	name, ok := s.Header()
	return s == ByRoutingKey || ok && name != "" && len(name) <= amqp.MaxShortString && name == strings.TrimSpace(name)
}

// Text returns the selected value as text, which is empty if the message has none, and may be a view
// of it. Replicas decide by it, so the text of a value can change only with the format level.
func (s Selector) Text(m *Message) []byte {
	if s == ByRoutingKey {
		return m.Key
	}
	name, ok := s.Header()
	if !ok {
		return nil
	}
	view, _ := m.View()
	text, _ := HeaderText(&view, name)
	return text
}

// HeaderText returns a header as Text does, and whether it is a table or an array.
func HeaderText(view *View, name string) (text []byte, nested bool) {
	if text, ok := amqp.FindBytes(view.Headers, name); ok {
		return text, false
	}
	switch value, _ := view.Header(name); value.(type) {
	case amqp.Table, []any:
		return []byte(amqp.Fingerprint(amqp.Table{"": value})), true
	default:
		return []byte(textOf(value)), false
	}
}

// textOf writes a value as a person would, so that 7, 7.0 and "7" are one.
func textOf(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case float32:
		return strconv.FormatFloat(float64(v), 'f', -1, 32)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case amqp.Decimal: // Clients take its value as signed.
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(int32(v.Value))), scale).FloatString(int(v.Scale))
	}
	return amqp.Describe(value)
}
