package topology

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

const (
	// MaxPatternBytes bounds the text of a regular expression. A longer one is refused with 406.
	MaxPatternBytes = 8 << 10
	// maxPatternSteps bounds a compiled expression, which repeats can make far larger than its text.
	// Matching costs at most this much for each byte of a name.
	maxPatternSteps = 16 << 10
)

// pattern is a regular expression of a permission or a policy. It is RE2, whose time is linear and
// so the same on every node, with one addition: lookaheads straight after a leading ^, because
// ^(?!amq\.) is how RabbitMQ's users say "all but". A name matches if it satisfies one alternative.
type pattern []alternative

type alternative []condition

type condition struct {
	expression *regexp.Regexp
	matches    bool // what the expression must answer
}

func (p pattern) match(name string) bool {
	return slices.ContainsFunc(p, func(a alternative) bool {
		return !slices.ContainsFunc(a, func(c condition) bool { return c.expression.MatchString(name) != c.matches })
	})
}

// compilePattern names field in its refusal.
func compilePattern(field, text string) (pattern, error) {
	if err := checkSize(field, text, MaxPatternBytes); err != nil {
		return nil, err
	}
	var c patternCompiler
	p := c.pattern(text)
	if problem, ok := errors.AsType[*syntax.Error](c.err); ok {
		hint := ""
		if problem.Code == syntax.ErrInvalidPerlOp || problem.Code == syntax.ErrInvalidEscape || problem.Code == syntax.ErrInvalidNamedCapture {
			hint = " (the syntax is RE2, and a lookahead only straight after a leading ^)"
		}
		return nil, invalid("%s %q is not a valid regular expression: %s%s", field, text, problem.Code, hint)
	}
	return p, c.err
}

// patternCompiler keeps the first error and the size so far.
type patternCompiler struct {
	steps int
	err   error
}

func (c *patternCompiler) pattern(text string) (p pattern) {
	if !strings.Contains(text, "^(?!") && !strings.Contains(text, "^(?=") {
		return pattern{{c.condition(text, true)}}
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

func (c *patternCompiler) alternative(text string) (a alternative) {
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

func (c *patternCompiler) condition(text string, matches bool) condition {
	if c.err != nil {
		return condition{}
	}
	var parsed *syntax.Regexp
	if parsed, c.err = syntax.Parse(text, syntax.Perl); c.err != nil {
		return condition{}
	}
	if c.steps += countSteps(parsed); c.steps > maxPatternSteps {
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
