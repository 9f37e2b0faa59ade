package raftq

import (
	"maps"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// workQueue is what the supervisor has been asked to look at.
type workQueue struct {
	wake chan struct{}

	mu     sync.Mutex
	queues map[ids.Queue]struct{}
	all    bool
	peers  []ids.Node // whose peerings have come up
	awake  map[*replica]struct{}
}

func (w *workQueue) init() {
	w.wake, w.awake = make(chan struct{}, 1), map[*replica]struct{}{}
}

func (w *workQueue) add(queues []ids.Queue, all bool) {
	w.mu.Lock()
	if w.queues == nil {
		w.queues = map[ids.Queue]struct{}{}
	}
	for _, q := range queues {
		w.queues[q] = struct{}{}
	}
	w.all = w.all || all
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *workQueue) greet(node ids.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.peers, node) {
		w.peers = append(w.peers, node)
	}
}

func (w *workQueue) take() (queues map[ids.Queue]struct{}, all bool, peers []ids.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	queues, all, peers = w.queues, w.all, w.peers
	w.queues, w.all, w.peers = nil, false, nil
	return queues, all, peers
}

func (w *workQueue) setAwake(r *replica, awake bool) {
	w.mu.Lock()
	if awake {
		w.awake[r] = struct{}{}
	} else {
		delete(w.awake, r)
	}
	w.mu.Unlock()
	if !awake {
		w.add([]ids.Queue{r.id}, false)
	}
}

func (w *workQueue) allAwake() []*replica {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.awake))
}

func (w *workQueue) countAwake() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.awake)
}
