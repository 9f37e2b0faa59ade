package nearmiss

import (
	"slices"
	"strings"
)

// Key is a routing key, prepared for comparison with many binding keys.
type Key struct {
	whole text
	words []text
}

// NewKey prepares a routing key.
func NewKey(key string) Key { return Key{newText(key), wordsOf(key)} }

func wordsOf(key string) (words []text) {
	if key == "" {
		return nil
	}
	for word := range strings.SplitSeq(key, ".") {
		words = append(words, newText(word))
	}
	return words
}

// Work is the number of word comparisons that a binding key takes.
func (k Key) Work(bindingKey string) int {
	return (len(k.words) + 1) * (strings.Count(bindingKey, ".") + 1)
}

// Literal compares the key with one that must match exactly.
func (k Key) Literal(bindingKey string) Miss {
	pattern := wordsOf(bindingKey)
	if bindingKey != k.whole.exact && strings.ContainsAny(bindingKey, "*#") && k.align(pattern, true) == (Miss{}) {
		return Miss{wildcard, cosmeticCost}
	}
	return nearer(k.whole.compare(newText(bindingKey)), k.align(pattern, false))
}

// Topic compares the key with a pattern. Taking both as a whole finds a wrong separator.
func (k Key) Topic(pattern string) Miss {
	words := wordsOf(pattern)
	best := nearer(k.align(words, true), k.whole.compare(newText(pattern)))
	var spoilt bool
	for i, word := range words {
		if word.exact != word.visible && (word.visible == "*" || word.visible == "#") {
			words[i].exact, spoilt = word.visible, true // White space has made a literal of a wildcard.
		}
	}
	if spoilt {
		return nearer(best, k.align(words, true).Plus(Miss{whiteSpace, cosmeticCost}))
	}
	return best
}

// align finds the cheapest way to pair the key's words with the pattern's. Words are left out on
// one side only, because leaving out one on each would pass any word for any other.
func (k Key) align(pattern []text, wildcards bool) Miss {
	if len(pattern) == 0 || len(k.words) == 0 {
		return far
	}
	is := func(word text, sign string) bool { return wildcards && word.exact == sign }
	var hashes, literals int
	for _, word := range pattern {
		if is(word, "#") {
			hashes++
		} else if !is(word, "*") {
			literals++
		}
	}
	extra, missingStar, missingLiteral := Miss{wordCount, wordCost}, far, far
	if len(k.words) < len(pattern)-hashes {
		extra, missingStar = far, extra
		if literals > 1 { // Another must still match.
			missingLiteral = Miss{wordCount, slipCost}
		}
	}

	// best[i] pairs the pattern so far with the first i words of the key.
	best := make([]Miss, len(k.words)+1)
	for i := range k.words {
		best[i+1] = best[i].Plus(extra)
	}
	for _, word := range pattern {
		before := slices.Clone(best)
		missing, further := missingLiteral, extra
		if is(word, "#") {
			missing, further = Miss{}, Miss{}
		} else if is(word, "*") {
			missing = missingStar
		}
		best[0] = before[0].Plus(missing)
		for i, other := range k.words {
			paired := before[i]
			if paired.Cost < tooFar && !is(word, "#") && !is(word, "*") {
				paired = paired.Plus(word.compare(other))
			}
			best[i+1] = nearer(paired, nearer(before[i+1].Plus(missing), best[i].Plus(further)))
		}
	}
	return best[len(k.words)]
}
