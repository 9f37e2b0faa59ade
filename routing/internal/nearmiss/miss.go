package nearmiss

import (
	"strings"
	"unicode"
)

// Miss is a small difference. The zero value is none at all.
type Miss struct {
	kinds kind
	// Cost ranks misses: the lower, the nearer.
	Cost int
}

type kind uint8

const (
	letterCase kind = 1 << iota
	whiteSpace
	typo
	wordCount
	headerType
	wildcard
)

// kindWords follows the order of the constants.
var kindWords = [...]struct{ name, phrase string }{
	{"case", "upper and lower case"},
	{"whitespace", "white space"},
	{"typo", "a typing slip"},
	{"word_count", "the number of words"},
	{"header_type", "type"},
	{"wildcard", "a wildcard, which only a topic exchange expands"},
}

// The costs allow any number of cosmetic differences beside one slip, or beside three words too
// many or too few.
const (
	cosmeticCost = 1
	wordCost     = 1000
	slipCost     = 2 * wordCost
	tooFar       = 4 * wordCost
)

var far = Miss{Cost: tooFar}

// Near reports whether there is a difference, and a small one.
func (m Miss) Near() bool { return 0 < m.Cost && m.Cost < tooFar }

// Plus is both differences together.
func (m Miss) Plus(other Miss) Miss { return Miss{m.kinds | other.kinds, m.Cost + other.Cost} }

func nearer(a, b Miss) Miss {
	if b.Cost < a.Cost {
		return b
	}
	return a
}

// Kinds names what differs.
func (m Miss) Kinds() (names []string) {
	for i, words := range kindWords {
		if m.kinds&(1<<i) != 0 {
			names = append(names, words.name)
		}
	}
	return names
}

// String completes "they differ by".
func (m Miss) String() string {
	var phrases []string
	for i, words := range kindWords {
		if m.kinds&(1<<i) != 0 {
			phrases = append(phrases, words.phrase)
		}
	}
	return strings.Join(phrases, " and ")
}

// text is a string in the forms in which it is compared.
type text struct {
	exact, visible, folded string
}

func newText(s string) text {
	visible := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Cc) {
			return -1
		}
		return r
	}, s)
	return text{s, visible, strings.ToLower(visible)}
}

func (a text) compare(b text) Miss {
	switch {
	case a.exact == b.exact:
		return Miss{}
	case a.visible == b.visible:
		return Miss{whiteSpace, cosmeticCost}
	case strings.EqualFold(a.exact, b.exact):
		return Miss{letterCase, cosmeticCost}
	case a.folded == b.folded:
		return Miss{letterCase | whiteSpace, 2 * cosmeticCost}
	}
	// One slip in a short word, or two in a long one, leave it recognisable.
	x, y := []rune(a.folded), []rune(b.folded)
	length := max(len(x), len(y))
	switch {
	case length >= 3 && withinSlips(x, y, 1):
		return Miss{typo, slipCost}
	case length >= 8 && withinSlips(x, y, 2):
		return Miss{typo, slipCost + wordCost/2}
	}
	return far
}

// withinSlips reports whether a becomes b by at most n letters changed, added, dropped or swapped.
func withinSlips(a, b []rune, n int) bool {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case len(a) == 0 || len(b) == 0:
		return len(a)+len(b) <= n
	case n == 0 || len(a) > len(b)+n || len(b) > len(a)+n:
		return false
	}
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return withinSlips(a[1:], b[1:], n-1) || withinSlips(a[1:], b, n-1) || withinSlips(a, b[1:], n-1) ||
		swapped && withinSlips(a[2:], b[2:], n-1)
}
