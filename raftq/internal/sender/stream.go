package sender

import (
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// Append implements queue.Sender.
func (s *Sender) Append(publisher string, items stream.Items, to queue.Publisher, token uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expect(to, token)
	s.open.Append(publisher, items)
	s.commandAdded()
}

// Ask implements queue.Sender.
func (s *Sender) Ask(question stream.Question, name string, done func(stream.Answer, error)) {
	s.request(func(r machine.Request) { s.open.Ask(r, question, name) }, func(reply *machine.Event) {
		done(stream.Answer{Value: reply.Count, Found: reply.Consumers != 0}, reply.Err)
	})
}

// StoreOffset implements queue.Sender.
func (s *Sender) StoreOffset(offset stream.Named) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open.StoreOffset(offset)
	s.commandAdded()
}
