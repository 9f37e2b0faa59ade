package pattern

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// maxLinearSteps bounds a compiled expression, which repeats can make far larger than its text.
// Matching costs at most this much for each byte of a name.
const maxLinearSteps = 16 << 10

// linear is RE2 with one addition: lookaheads straight after a leading ^, because ^(?!amq\.) is how
// RabbitMQ's users say "all but". A name matches if it satisfies one alternative.
type linear []alternative

type alternative []condition

type condition struct {
	expression *regexp.Regexp
	matches    bool // what the expression must answer
}

func (p linear) match(name string) bool {
	return slices.ContainsFunc(p, func(a alternative) bool {
		return !slices.ContainsFunc(a, func(c condition) bool { return c.expression.MatchString(name) != c.matches })
	})
}

// linearCompiler keeps the first error and the size so far.
type linearCompiler struct {
	steps int
	err   error
}

func (c *linearCompiler) compile(text string) (p linear) {
	if !strings.Contains(text, "^(?!") && !strings.Contains(text, "^(?=") {
		return linear{{c.condition(text, true)}}
	}
	for {
		end := indexOutsideGroups(text, '|')
		if end < 0 {
			return append(p, c.alternative(text))
		}
		if strings.HasPrefix(text, "(?") { // Its flags would have to reach the later alternatives.
			c.err = &syntax.Error{Code: syntax.ErrInvalidPerlOp}
		}
		p, text = append(p, c.alternative(text[:end])), text[end+1:]
	}
}

func (c *linearCompiler) alternative(text string) (a alternative) {
	for strings.HasPrefix(text, "^(?!") || strings.HasPrefix(text, "^(?=") {
		rest := text[len("^(?!"):]
		end := indexOutsideGroups(rest, ')')
		if end < 0 || strings.IndexAny(rest[end+1:], "*+?{") == 0 {
			break // The parser refuses it.
		}
		a = append(a, c.condition("^(?:"+rest[:end]+")", text[len("^(?")] == '='))
		text = "^" + rest[end+1:]
	}
	return append(a, c.condition(text, true))
}

func (c *linearCompiler) condition(text string, matches bool) condition {
	if c.err != nil {
		return condition{}
	}
	var parsed *syntax.Regexp
	if parsed, c.err = syntax.Parse(text, syntax.Perl); c.err != nil {
		return condition{}
	}
	if c.steps += countSteps(parsed); c.steps > maxLinearSteps {
		c.err = &syntax.Error{Code: syntax.ErrLarge}
		return condition{}
	}
	return condition{regexp.MustCompile(text), matches}
}

// countSteps estimates the size of an expression's program without building it.
func countSteps(e *syntax.Regexp) int {
	steps := 1
	if e.Op == syntax.OpLiteral {
		steps = len(e.Rune)
	}
	for _, part := range e.Sub {
		steps += countSteps(part)
	}
	return steps * max(1, e.Min, e.Max)
}

// indexOutsideGroups finds a character that is not escaped, in a class or in parentheses, or returns -1.
func indexOutsideGroups(text string, wanted byte) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' || c == '[':
			i += max(len(opaquePrefix.FindString(text[i:])), 1) - 1
		case c == wanted && depth == 0:
			return i
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return -1
}

// opaquePrefix matches a quotation, an escape or a class.
var opaquePrefix = regexp.MustCompile(`(?s)^(?:\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*\])`)
