// Package pattern compiles the regular expressions that users bring from RabbitMQ.
//
// Every node applies policies and permissions for itself, so a match must not depend on how fast a
// node is. There is therefore no timeout. What RE2 can express runs in linear time (linear.go), and
// the rest backtracks, if its worst case is small enough (backtracking.go).
package pattern

import (
	"errors"
	"fmt"
	"regexp/syntax"

	"github.com/dlclark/regexp2/v2"
)

// MaxBytes bounds the text of an expression.
const MaxBytes = 8 << 10

// Pattern is a compiled expression. It is safe for concurrent use. The zero value matches nothing.
type Pattern struct {
	linear       linear
	backtracking *regexp2.Regexp
}

// Compile returns an error that completes a sentence about the expression.
func Compile(text string) (Pattern, error) {
	if len(text) > MaxBytes {
		return Pattern{}, fmt.Errorf("has %d bytes, expected at most %d", len(text), MaxBytes)
	}
	var c linearCompiler
	p := c.compile(text)
	problem, failed := errors.AsType[*syntax.Error](c.err)
	switch {
	case !failed:
		return Pattern{linear: p}, nil
	case problem.Code == syntax.ErrLarge:
		return Pattern{}, fmt.Errorf("%q is not a valid regular expression: %s", text, problem.Code)
	}
	compiled, err := compileBacktracking(text)
	return Pattern{backtracking: compiled}, err
}

// Backtracks reports that the expression is beyond what the first format level knows.
func (p Pattern) Backtracks() bool { return p.backtracking != nil }

// Match reports whether the expression matches anywhere in a name of at most LongestName bytes.
func (p Pattern) Match(name string) bool {
	if p.backtracking == nil {
		return p.linear.match(name)
	}
	matched, _ := p.backtracking.MatchString(name) // Only its time and its stack can run out, and neither is bounded.
	return matched
}
