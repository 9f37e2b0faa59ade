package routing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestTopicPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, key string
		matches      bool
	}{
		{"", "", true}, {"#", "", true}, {"*", "", false}, {"#.*", "", false}, {"", "a", false},
		{"a.*", "a.", true}, {"*.*", ".", true}, {"a.*", "a", false}, {"a.#", "a", true},
		{"a.#.z", "a.b.c.z", true}, {"a.#.z", "a.z.b", false}, {"a*", "ab", false}, {"a", "*", false}, {"a", "#", false},
	} {
		f := newFixture(t)
		f.apply(declareQueue("q"), bind("amq.topic", c.pattern, "q"))
		if got := len(f.route(message("amq.topic", c.key))) == 1; got != c.matches {
			t.Errorf("pattern %q, key %q: matched = %v", c.pattern, c.key, got)
		}
	}
}

// A matcher that backtracks would not finish.
func TestPatternsFullOfHashesMatchInPolynomialTime(t *testing.T) {
	f := newFixture(t)
	f.apply(declareQueue("q"), bind("amq.topic", strings.Repeat("#.", 127)+"z", "q"), bind("amq.topic", strings.Repeat("#.a.", 63)+"z", "q"))
	f.expect(message("amq.topic", strings.Repeat("a.", 127)+"b"))
	f.expect(message("amq.topic", strings.Repeat("a.", 127)+"z"), "q")
}

func matchesPlainly(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matchesPlainly(pattern[1:], key) || len(key) > 0 && matchesPlainly(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matchesPlainly(pattern[1:], key[1:])
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomKey(random *rand.Rand) string {
	key := make([]string, random.IntN(6))
	for i := range key {
		key[i] = pick(random, "a", "a", "b", "", "*", "#")
	}
	return strings.Join(key, ".")
}

func TestTopicTrieAgreesWithAPlainMatcher(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random, f := rand.New(rand.NewPCG(seed, 0)), newFixture(t)
			patterns := make([]string, 40) // one for each queue
			for i := range patterns {
				f.apply(declareQueue(fmt.Sprint(i)), bind("amq.topic", "", fmt.Sprint(i)))
			}
			for range 500 {
				i := random.IntN(len(patterns))
				f.apply(topology.Unbind(bind("amq.topic", patterns[i], fmt.Sprint(i))))
				patterns[i] = randomKey(random)
				f.apply(bind("amq.topic", patterns[i], fmt.Sprint(i)))

				key := randomKey(random)
				var want []string
				for i, pattern := range patterns {
					if matchesPlainly(words(pattern), words(key)) {
						want = append(want, fmt.Sprint(i))
					}
				}
				f.expect(message("amq.topic", key), want...)
			}
			for q := range f.Queues() {
				f.apply(topology.DeleteQueue{ID: q.ID})
			}
			trie := f.state.Load().vhosts.get("/").exchanges.get("amq.topic").matcher.(*topic)
			if !trie.root.unused() || len(slices.Collect(trie.literals.values())) > 0 {
				t.Error("the trie keeps nodes after its last binding has gone")
			}
		})
	}
}
