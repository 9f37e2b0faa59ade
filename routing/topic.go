package routing

import (
	"strings"
	"sync/atomic"
)

const topicType = "topic"

// topic matches patterns of words, separated by dots, in which * stands for one word and # for any
// number. The patterns form a trie with a word on each edge. The empty key has no words; in any
// other key, an empty word is a word.
type topic struct {
	root topicNode
	// literals holds the edges of all nodes, because a map in each would dwarf the node.
	literals index[topicEdge, *topicNode]
}

type topicEdge struct {
	from *topicNode
	word string
}

type topicNode struct {
	bindings   chain // whose pattern ends here
	star, hash atomic.Pointer[topicNode]
	literals   atomic.Int32 // counts its edges in topic.literals, to save a lookup when there are none
}

func (*topic) prepare(*binding) error { return nil }

func (t *topic) add(b *binding) {
	node := &t.root
	for _, word := range words(b.key) {
		edge := topicEdge{node, word}
		if node = t.child(edge); node == nil {
			node = &topicNode{}
			t.setChild(edge, node)
		}
	}
	node.bindings.add(b)
}

func (t *topic) remove(b *binding) { t.removeBelow(&t.root, words(b.key), b) }

// removeBelow prunes the nodes that no other pattern needs on its way back up.
func (t *topic) removeBelow(node *topicNode, path []string, b *binding) {
	if len(path) == 0 {
		node.bindings.remove(b)
		return
	}
	edge := topicEdge{node, path[0]}
	child := t.child(edge)
	t.removeBelow(child, path[1:], b)
	if child.unused() {
		t.setChild(edge, nil)
	}
}

func (n *topicNode) unused() bool {
	return n.bindings.empty() && n.literals.Load() == 0 && n.star.Load() == nil && n.hash.Load() == nil
}

func words(pattern string) []string {
	if pattern == "" {
		return nil
	}
	return strings.Split(pattern, ".")
}

func (t *topic) child(edge topicEdge) *topicNode {
	switch edge.word {
	case "*":
		return edge.from.star.Load()
	case "#":
		return edge.from.hash.Load()
	}
	return t.literals.get(edge)
}

// setChild adds an edge, or removes it if child is nil.
func (t *topic) setChild(edge topicEdge, child *topicNode) {
	switch {
	case edge.word == "*":
		edge.from.star.Store(child)
	case edge.word == "#":
		edge.from.hash.Store(child)
	case child == nil:
		t.literals.delete(edge)
		edge.from.literals.Add(-1)
	default:
		t.literals.set(edge, child)
		edge.from.literals.Add(+1)
	}
}

// topicSearch holds every node that the words read so far lead to. Advancing them all together
// visits a node at most once for each word, where backtracking over # would take exponential time.
type topicSearch struct {
	// hashes are the nodes behind a #. Each can absorb any word, so once reached it stays.
	hashes visited[topicNode]
	// others cannot repeat, because a node has one parent. previous is their value one word ago.
	others, previous []*topicNode
}

func (t *topic) match(w *walk, key string) {
	s := &w.topic
	s.enter(&t.root)
	for more := key != ""; more && len(s.others)+len(s.hashes.list) > 0; {
		var word string
		word, key, more = strings.Cut(key, ".")
		hashes := s.hashes.list // Those that this word adds have not absorbed it.
		s.previous, s.others = s.others, s.previous[:0]
		t.advance(s, s.previous, word)
		t.advance(s, hashes, word)
	}
	for _, node := range s.others {
		w.followAll(&node.bindings)
	}
	for _, node := range s.hashes.list {
		w.followAll(&node.bindings)
	}
	s.others = s.others[:0]
	s.hashes.reset()
}

func (t *topic) advance(s *topicSearch, from []*topicNode, word string) {
	for _, node := range from {
		if node.literals.Load() > 0 {
			s.enter(t.literals.get(topicEdge{node, word}))
		}
		s.enter(node.star.Load())
	}
}

// enter adds a node, if there is one, and those that follow it by a # that stands for no word.
func (s *topicSearch) enter(node *topicNode) {
	if node == nil {
		return
	}
	s.others = append(s.others, node)
	hash := node.hash.Load()
	for hash != nil && s.hashes.add(hash) {
		hash = hash.hash.Load()
	}
}
