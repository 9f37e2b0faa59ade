package pattern

import (
	"errors"
	"fmt"

	"github.com/dlclark/regexp2/v2"
	"github.com/dlclark/regexp2/v2/syntax"
)

const (
	// LongestName is the length in bytes up to which the time of a match is bounded.
	LongestName = 255
	// maxBacktrackingSteps bounds the worst case of one match, at about a tenth of a second. Stored
	// expressions are judged again when they are loaded, so neither it nor the estimate may tighten.
	maxBacktrackingSteps = 1 << 25
)

func compileBacktracking(text string) (*regexp2.Regexp, error) {
	tree, err := syntax.Parse(text, syntax.ParseOptions{RegexOptions: syntax.RE2})
	if problem, ok := errors.AsType[*syntax.Error](err); ok {
		err = fmt.Errorf(string(problem.Code), problem.Args...) // Its own message would repeat the expression.
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a valid regular expression: %w", text, err)
	}
	whole := costOf(tree.Root)
	if !anchored(tree.Root) {
		whole = cost{ways: perPosition}.then(whole)
	}
	if whole.steps.at(LongestName) > maxBacktrackingSteps {
		return nil, fmt.Errorf("%q could take too long to match: begin it with ^, and use fewer repeats and none within another", text)
	}
	return regexp2.Compile(text, regexp2.RE2, regexp2.OptionMaxBacktrackingStackSize(-1))
}

func anchored(n *syntax.RegexNode) bool {
	if n.T == syntax.NtCapture || n.T == syntax.NtConcatenate || n.T == syntax.NtAtomic {
		return anchored(n.Children[0])
	}
	return n.T == syntax.NtBeginning
}

// cost is the worst case of a part of an expression: the ways in which it can match, after each of
// which the rest is tried, and the steps that it takes to find them all.
type cost struct{ ways, steps growth }

var (
	once        = growth{1}
	perPosition = growth{0, 1}
)

func costOf(n *syntax.RegexNode) cost {
	switch n.T {
	case syntax.NtOneloop, syntax.NtNotoneloop, syntax.NtSetloop, syntax.NtOnelazy, syntax.NtNotonelazy, syntax.NtSetlazy:
		return cost{upTo(n.N - n.M + 1), upTo(n.N)}
	case syntax.NtOneloopatomic, syntax.NtNotoneloopatomic, syntax.NtSetloopatomic:
		return cost{once, upTo(n.N)}
	case syntax.NtRef:
		return cost{once, perPosition}
	case syntax.NtPosLook, syntax.NtNegLook, syntax.NtAtomic:
		return cost{once, costOf(n.Children[0]).steps}
	case syntax.NtLoop, syntax.NtLazyloop:
		return costOf(n.Children[0]).repeated(n.N)
	case syntax.NtAlternate, syntax.NtBackRefCond, syntax.NtExprCond:
		var all cost
		for _, child := range n.Children {
			c := costOf(child)
			all = cost{all.ways.plus(c.ways), all.steps.plus(c.steps)}
		}
		return all
	}
	if len(n.Children) == 0 {
		return cost{once, once}
	}
	all := cost{ways: once}
	for _, child := range n.Children {
		all = all.then(costOf(child))
	}
	return all
}

func (c cost) then(next cost) cost {
	return cost{c.ways.times(next.ways), c.steps.plus(c.ways.times(next.steps))}
}

func (c cost) repeated(most int) cost {
	if c.ways == once {
		return cost{upTo(most), upTo(most).times(c.steps)}
	}
	all := cost{ways: once}
	for range min(most, LongestName) {
		all = c.then(all)
		all.ways = all.ways.plus(once)
	}
	return all
}

// growth is a count that depends on a name's length. Element k weighs the ways to share the name
// among k repeats, and the last stands for all further k.
type growth [6]float64

func upTo(n int) growth {
	if n < 0 || n > 16 {
		return perPosition
	}
	return growth{float64(n + 1)}
}

func (g growth) plus(other growth) growth {
	for k := range g {
		g[k] += other[k]
	}
	return g
}

func (g growth) times(other growth) (product growth) {
	for j, a := range g {
		for k, b := range other {
			at := min(j+k, len(g)-1)
			product[at] = min(product[at]+a*b, maxBacktrackingSteps+1) // No more is ever needed, and it cannot overflow.
		}
	}
	return product
}

func (g growth) at(length float64) (total float64) {
	shares := 1.0
	for k, weight := range g {
		total += weight * shares
		shares = shares * (length + float64(k+1)) / float64(k+1)
	}
	return total
}
