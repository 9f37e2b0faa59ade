package raftq

import (
	"context"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

const (
	// maxSearches bounds the searches that probe and campaign at once, so that waking many queues
	// leaves the node time for its lease and its other clients. Further searches wait for a turn.
	maxSearches = 32
	// maxBackgroundSearches of those may have no client waiting for them.
	maxBackgroundSearches = 16
)

type urgency bool

const (
	forClient    urgency = true
	inBackground urgency = false
)

// searches are the queues for which this node is finding a leader, or having one elected.
type searches struct {
	mu  sync.Mutex
	all map[ids.Queue]*search
	// A search that has become urgent is in both lines, and takes the first turn that it is offered.
	clients, background []*search
	running, unhurried  int
	newestNext          bool
}

// search is one queue's place in searches, whose mutex guards it.
type search struct {
	how     urgency
	waiting bool
	turn    chan urgency // the kind of turn that it was given
}

func newSearch(how urgency) *search { return &search{how: how, turn: make(chan urgency, 1)} }

func (s *searches) underWay(q ids.Queue) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all[q] != nil
}

// begin returns a new search, or nil if the queue has one.
func (s *searches) begin(q ids.Queue, how urgency) *search {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.all[q]; old != nil {
		if how == forClient && old.how == inBackground {
			if old.how = forClient; old.waiting {
				s.line(old)
			}
		}
		return nil
	}
	if s.all == nil {
		s.all = map[ids.Queue]*search{}
	}
	s.all[q] = newSearch(how)
	return s.all[q]
}

func (s *searches) end(q ids.Queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, q)
}

// inTurn runs one attempt of a search when its turn comes, unless ctx ends first.
func (s *searches) inTurn(ctx context.Context, one *search, attempt func()) {
	s.mu.Lock()
	one.waiting = true
	s.line(one)
	s.mu.Unlock()
	select {
	case how := <-one.turn:
		attempt()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.endTurn(how)
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		if !one.waiting {
			s.endTurn(<-one.turn)
		}
		one.waiting = false
	}
}

func (s *searches) endTurn(how urgency) {
	if s.running--; how == inBackground {
		s.unhurried--
	}
	s.giveTurns()
}

func (s *searches) line(one *search) {
	if one.how == forClient {
		s.clients = append(s.clients, one)
	} else {
		s.background = append(s.background, one)
	}
	s.giveTurns()
}

func (s *searches) giveTurns() {
	for s.running < maxSearches {
		var next *search
		how := forClient
		switch last := len(s.clients) - 1; {
		// Every other turn goes to the newest, so one client's burst does not hold up the next client.
		case last >= 0 && s.newestNext:
			next, s.clients, s.newestNext = s.clients[last], s.clients[:last], false
		case last >= 0:
			next, s.clients, s.newestNext = s.clients[0], s.clients[1:], true
		case len(s.background) > 0 && s.unhurried < maxBackgroundSearches:
			next, s.background, how = s.background[0], s.background[1:], inBackground
		default:
			return
		}
		if next.waiting {
			if s.running++; how == inBackground {
				s.unhurried++
			}
			next.waiting = false
			next.turn <- how
		}
	}
}
