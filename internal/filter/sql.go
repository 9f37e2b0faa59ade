package filter

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// The bounds of an expression are RabbitMQ's. They bound its depth and the time to match it too.
const (
	MaxCharacters = 4096
	MaxTokens     = 200
)

// tokenPattern has, in order: binary, a number, a name, a name in brackets, a string in either quote, and an operator.
var tokenPattern = regexp.MustCompile(`^(?:0x(?:[0-9A-Fa-f]{2})+|\d+(?:\.\d+(?:[Ee][+-]?\d+)?)?|(?:[A-Za-z][A-Za-z_-]*\.)?[A-Za-z]\w*|` +
	`\[(?:[^\[\]]|\[\[|\]\])*\]|'(?:[^']|'')*'|"(?:[^"]|"")*"|<>|!=|<=|>=|[-=<>+*/%(),])`)

var reserved = strings.Fields("AND OR NOT LIKE IN IS NULL ESCAPE TRUE FALSE UTC EXISTS NAN INF LOWER UPPER LEFT RIGHT SUBSTRING DATE")

// SQL wants the messages for which a condition is true, and not merely unknown. now gives UTC().
func SQL(condition string, now func() time.Time) (Filter, error) {
	if n := utf8.RuneCountInString(condition); n > MaxCharacters || !utf8.ValidString(condition) {
		return nil, fmt.Errorf("the expression has %d characters, expected at most %d, in UTF-8", n, MaxCharacters)
	}
	p := parser{now: now}
	for rest := strings.TrimSpace(condition); rest != ""; {
		token := tokenPattern.FindString(rest)
		if token == "" {
			return nil, fmt.Errorf("the expression cannot be read from %.20q on", rest)
		}
		p.tokens, rest = append(p.tokens, token), strings.TrimSpace(rest[len(token):])
	}
	if len(p.tokens) > MaxTokens {
		return nil, fmt.Errorf("the expression has %d tokens, expected at most %d", len(p.tokens), MaxTokens)
	}
	e := p.or()
	if len(p.tokens) > 0 {
		p.fail("the end")
	}
	return func(s *amqp10.Sections) bool { return e(s).is(true) }, p.err
}

// parser has a method for each level of precedence, the lowest first. After an error it has no more tokens.
type parser struct {
	tokens []string
	now    func() time.Time
	err    error
}

func (p *parser) fail(expected string) {
	if p.err == nil && len(p.tokens) == 0 {
		p.err = fmt.Errorf("the expression ends where it needs %s", expected)
	} else if p.err == nil {
		p.err = fmt.Errorf("the expression has %.40q where it needs %s", p.tokens[0], expected)
	}
	p.tokens = nil
}

// take returns the next token if it is one of some, and otherwise nothing.
func (p *parser) take(choices ...string) (token string) {
	if len(p.tokens) > 0 && slices.Contains(choices, strings.ToUpper(p.tokens[0])) {
		token, p.tokens = p.tokens[0], p.tokens[1:]
	}
	return token
}

func (p *parser) expect(token string) {
	if p.take(token) == "" {
		p.fail(token)
	}
}

func (p *parser) or() expression {
	e := p.and()
	for p.take("OR") != "" {
		e = logic(true, e, p.and())
	}
	return e
}

func (p *parser) and() expression {
	e := p.negation()
	for p.take("AND") != "" {
		e = logic(false, e, p.negation())
	}
	return e
}

func (p *parser) negation() expression {
	if p.take("NOT") != "" {
		return not(p.negation())
	}
	return p.predicate()
}

func (p *parser) predicate() expression {
	subject := p.sum()
	if operator := p.take("=", "<>", "!=", "<", "<=", ">", ">="); operator != "" {
		return binary(comparison, operator, subject, p.sum())
	}
	is, negated := p.take("IS") != "", p.take("NOT") != ""
	var e expression
	switch {
	case is:
		p.expect("NULL")
		e = func(s *amqp10.Sections) value { return truth(subject(s).kind == unknown) }
	case p.take("LIKE") != "":
		e = p.like(subject)
	case p.take("IN") != "":
		e = p.in(subject)
	case negated:
		p.fail("LIKE or IN")
	default:
		return subject
	}
	if negated {
		return not(e)
	}
	return e
}

func binary(apply func(string, value, value) value, operator string, left, right expression) expression {
	return func(s *amqp10.Sections) value { return apply(operator, left(s), right(s)) }
}

func (p *parser) in(subject expression) expression {
	p.expect("(")
	choices := []expression{p.sum()}
	for p.take(",") != "" {
		choices = append(choices, p.sum())
	}
	p.expect(")")
	return func(s *amqp10.Sections) value {
		v := subject(s)
		if v.kind == unknown {
			return v
		}
		return truth(slices.ContainsFunc(choices, func(choice expression) bool { return comparison("=", v, choice(s)).is(true) }))
	}
}

// like makes a regular expression, which Go matches in linear time.
func (p *parser) like(subject expression) expression {
	pattern, escape := p.quoted(), []rune{-1}
	if p.take("ESCAPE") != "" {
		if escape = []rune(p.quoted()); len(escape) != 1 {
			p.fail("one character after ESCAPE")
			return subject
		}
	}
	var translated strings.Builder
	escaped := false
	for _, char := range pattern {
		switch {
		case !escaped && char == escape[0]:
			escaped = true
			continue
		case !escaped && char == '%':
			translated.WriteString(".*")
		case !escaped && char == '_':
			translated.WriteString(".")
		default:
			translated.WriteString(regexp.QuoteMeta(string(char)))
		}
		escaped = false
	}
	compiled, err := regexp.Compile("(?s)^" + translated.String() + "$")
	if escaped || err != nil {
		p.fail("a pattern that does not end with its escape character")
	}
	return func(s *amqp10.Sections) value {
		if v := subject(s); v.kind == text {
			return truth(compiled.Match(v.text))
		}
		return value{}
	}
}

func (p *parser) quoted() string {
	if len(p.tokens) == 0 || p.tokens[0][0] != '\'' && p.tokens[0][0] != '"' {
		p.fail("a string")
		return ""
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return strings.ReplaceAll(token[1:len(token)-1], token[:1]+token[:1], token[:1])
}

func (p *parser) sum() expression {
	e := p.product()
	for operator := p.take("+", "-"); operator != ""; operator = p.take("+", "-") {
		e = binary(arithmetic, operator, e, p.product())
	}
	return e
}

func (p *parser) product() expression {
	e := p.signed()
	for operator := p.take("*", "/", "%"); operator != ""; operator = p.take("*", "/", "%") {
		e = binary(arithmetic, operator, e, p.signed())
	}
	return e
}

func (p *parser) signed() expression {
	if sign := p.take("+", "-"); sign != "" {
		return binary(arithmetic, sign, constant(whole(0)), p.primary())
	}
	return p.primary()
}

func constant(v value) expression { return func(*amqp10.Sections) value { return v } }

func (p *parser) primary() (e expression) {
	switch {
	case p.take("(") != "":
		e = p.or()
		p.expect(")")
		return e
	case p.take("TRUE") != "":
		return constant(truth(true))
	case p.take("FALSE") != "":
		return constant(truth(false))
	case p.take("UTC") != "":
		p.expect("(")
		p.expect(")")
		now := p.now
		return func(*amqp10.Sections) value { return whole(now().UnixMilli()) }
	case len(p.tokens) > 0 && strings.ContainsAny(p.tokens[0][:1], `'"`):
		return constant(value{kind: text, text: []byte(p.quoted())})
	case len(p.tokens) > 0:
		e = operand(p.tokens[0])
	}
	if e == nil {
		p.fail("a value, or the name of a field")
	} else {
		p.tokens = p.tokens[1:]
	}
	return e
}

// operand returns nil for a token that is neither a number, nor binary, nor a known field.
func operand(token string) expression {
	if digits, ok := strings.CutPrefix(token, "0x"); ok {
		b, _ := hex.DecodeString(digits) // The token's pattern has checked them.
		return constant(value{kind: text, text: b})
	}
	if n, err := strconv.ParseInt(token, 10, 64); err == nil {
		return constant(whole(n))
	}
	if f, err := strconv.ParseFloat(token, 64); err == nil && token[0] <= '9' {
		return constant(fraction(f))
	}
	if token[0] == '[' {
		return applicationProperty(strings.NewReplacer("[[", "[", "]]", "]").Replace(token[1 : len(token)-1]))
	}
	section, name, qualified := strings.Cut(token, ".")
	switch section = strings.ReplaceAll(section, "_", "-"); {
	case token[0] < 'A' || slices.Contains(reserved, strings.ToUpper(token)):
	case !qualified:
		return applicationProperty(token)
	case section == "a" || section == "application-properties":
		return applicationProperty(name)
	case (section == "h" || section == "header") && name == "priority":
		return priority
	case section == "p" || section == "properties":
		if e, known := property(strings.ReplaceAll(name, "_", "-")); known {
			return e
		}
	}
	return nil
}
