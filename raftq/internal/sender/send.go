package sender

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

const (
	// MaxBatchBytes is the size at which a batch is sealed. Its last command may run beyond it.
	MaxBatchBytes = 256 << 10
	// maxPartialBatches is how many batches may be under way before a partly filled one waits
	// for more commands. This, and no timer, is what makes batches grow with the load.
	maxPartialBatches = 2
	// windowBytes bounds what one sender keeps waiting at a leader. Further batches stay here.
	windowBytes = 2 << 20
	// stallTimeout is how long a batch may go unanswered before the sender looks for the leader anew.
	stallTimeout = 2 * time.Second
)

// sealedBatch takes no more commands, so it can be sent again byte for byte.
type sealedBatch struct {
	sequence  uint64
	bytes     []byte
	publishes []publish
}

// Commands is one sending to a queue's leader.
type Commands struct {
	Batches [][]byte
	// Resume asks for the events after EventsSeen again.
	Resume     bool
	EventsSeen uint64
}

func (s *Sender) commandAdded() {
	s.urgent = true
	if s.open.Len() >= MaxBatchBytes {
		s.seal()
		s.schedule()
	} else if s.hasRoom() || s.failure != nil {
		s.schedule()
	}
}

func (s *Sender) hasRoom() bool { return len(s.unapplied) < maxPartialBatches }

func (s *Sender) schedule() {
	if !s.scheduled {
		s.scheduled = true
		s.pool.schedule(s)
	}
}

func (s *Sender) seal() {
	if len(s.unapplied) == 0 {
		s.progressed = time.Now()
	}
	s.sequence++
	s.urgent = false
	s.headroom.sealed()
	s.eventsReported, s.reportDue = s.eventsSeen, false
	bytes := s.open.Seal(machine.BatchHeader{Sender: s.id.Sender, Sequence: s.sequence, EventsSeen: s.eventsSeen})
	s.unapplied = append(s.unapplied, &sealedBatch{sequence: s.sequence, bytes: bytes, publishes: s.openPublishes})
	if n := len(s.openPublishes); n > 0 {
		s.sizeHint = min(len(bytes)+len(bytes)/8, MaxBatchBytes+MaxBatchBytes/16)
	}
	s.openPublishes = nil
}

// sendDue sends what is due. Only the pool's goroutine calls it, which keeps batches in order.
func (s *Sender) sendDue() {
	s.mu.Lock()
	s.scheduled = false
	if s.failure != nil {
		s.mu.Unlock()
		s.failWaiting()
		return
	}
	if (s.urgent || s.reportDue) && s.hasRoom() {
		s.seal()
	}
	leader, waiting := s.leader, len(s.unapplied) > 0
	var commands Commands
	if leader != 0 {
		commands, s.contacted = s.takeDue(), true
	}
	s.mu.Unlock()

	switch {
	case leader == 0 && waiting:
		s.pool.host.Locate(s.id.Queue)
	case commands.Resume || len(commands.Batches) > 0:
		if !s.pool.host.Send(s.id, leader, commands) {
			s.LeaderLost(leader)
		}
	}
}

func (s *Sender) takeDue() Commands {
	commands := Commands{Resume: s.resume, EventsSeen: s.eventsSeen}
	if s.resume {
		s.resume, s.sent = false, 0
	}
	window := 0
	for i, b := range s.unapplied {
		if window >= windowBytes {
			break
		}
		window += len(b.bytes)
		if i >= s.sent {
			commands.Batches = append(commands.Batches, b.bytes)
			s.sent++
		}
	}
	return commands
}

// LeaderFound points the sender at a leader and sends everything unanswered again.
func (s *Sender) LeaderFound(leader ids.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follow(leader)
}

func (s *Sender) follow(leader ids.Node) {
	s.leader, s.resume, s.progressed = leader, true, time.Now()
	s.schedule()
}

// LeaderLost makes the sender look for another leader, if it took this node for it.
func (s *Sender) LeaderLost(node ids.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leader == node {
		s.leader = 0
		s.schedule()
	}
}

// tick reports events that no batch has carried, so that the queue can forget them and sleep,
// and gives up on a leader that has stopped answering.
func (s *Sender) tick(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.unapplied) == 0 && s.eventsSeen > s.eventsReported:
		s.reportDue = true
		s.schedule()
	case len(s.unapplied) > 0 && now.Sub(s.progressed) > stallTimeout:
		s.leader = 0
		s.schedule()
	}
}
