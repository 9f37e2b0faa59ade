package routing

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// queue is what bindings point at, so that a queue can move without its bindings being touched.
type queue struct {
	atomic.Pointer[topology.Queue]
	inbound bindingSet // for the writer only
}

type load struct{ replicas, leads int }

// Queue returns the queue with this name, or nil.
func (t *Table) Queue(vhost, name string) *topology.Queue {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		return v.queues.get(name).current()
	}
	return nil
}

// QueueByID returns the queue with this id, or nil.
func (t *Table) QueueByID(id ids.Queue) *topology.Queue {
	return t.state.Load().queues.get(id).current()
}

func (q *queue) current() *topology.Queue {
	if q == nil {
		return nil
	}
	return q.Load()
}

// Queues yields the queues of every vhost, in no particular order.
func (t *Table) Queues() iter.Seq[*topology.Queue] {
	return func(yield func(*topology.Queue) bool) {
		for q := range t.state.Load().queues.values() {
			if !yield(q.Load()) {
				return
			}
		}
	}
}

// Load counts the queues that have a replica on the node, and those in which it comes first.
func (t *Table) Load(node ids.Node) (replicas, leads int) {
	l := t.state.Load().loads.get(node)
	return l.replicas, l.leads
}

func (s *state) declareQueue(c topology.DeclareQueue, declarer string) (plan, error) {
	v, err := s.vhost(c.VHost)
	if err != nil {
		return plan{}, err
	}
	if c.Owner != (topology.Owner{}) && s.ended(c.Owner.Sender) {
		// Nothing would ever delete the queue.
		return plan{}, errs.New(errs.Disconnected,
			"cannot declare exclusive queue '%s' in vhost '%s': the node lost contact with the cluster", c.Name, c.VHost)
	}
	if q := v.queues.get(c.Name).current(); q != nil {
		if q.CheckEquivalent(c) == nil { // It may be older than the vhost's default type.
			return plan{queue: q.ID}, nil
		}
		return plan{queue: q.ID}, q.CheckEquivalent(v.Load().WithDefaultType(c))
	}
	q, err := newQueue(v.Load().WithDefaultType(c), s.next(), s.level())
	if err != nil {
		return plan{}, err
	}
	q.Declarer = declarer
	if most, limited := v.Load().Limits[topology.MaxQueues]; limited && v.queueCount >= most {
		return plan{}, errs.New(errs.Invalid,
			"cannot declare queue '%s': queue limit in vhost '%s' (%d) is reached", c.Name, c.VHost, most)
	}
	return plan{queue: q.ID, do: func(notice *topology.Notice) {
		s.addQueue(v, q)
		notice.Queues = append(notice.Queues, q.ID)
	}}, nil
}

func newQueue(c topology.DeclareQueue, version ids.Version, level format.Level) (*topology.Queue, error) {
	if c.Name == "" {
		return nil, errs.New(errs.Invalid, "a queue needs a name")
	}
	if err := checkLength("queue name", c.Name); err != nil {
		return nil, err
	}
	arguments, err := topology.CopyArguments(c.Arguments)
	if err != nil {
		return nil, err
	}
	q := &topology.Queue{
		ID: ids.Queue(version), VHost: c.VHost, Name: c.Name, Durable: c.IsDurable(), AutoDelete: c.AutoDelete,
		Owner: c.Owner, Arguments: arguments, Configured: version, Format: level,
	}
	for _, node := range c.Nodes {
		q.Founders = append(q.Founders, node)
		q.Replicas = append(q.Replicas, topology.Replica{Node: node, Epoch: version})
	}
	if q.Behaviour, err = q.DeriveBehaviour(); q.Behaviour.Relay {
		q.Arguments = topology.RelayArguments
	}
	return q, cmp.Or(err, q.CheckOrdering())
}

func (s *state) addQueue(v *vhost, declared *topology.Queue) {
	q := &queue{}
	q.Store(v.policySet().ApplyToQueue(declared))
	v.queueCount++
	s.queues.set(declared.ID, q) // First, so that whoever finds the name can look up the id.
	v.queues.set(declared.Name, q)
	s.countLoad(declared.Replicas, +1)
	if declared.Exclusive() {
		node := declared.Owner.Sender.Node
		if s.exclusive[node] == nil {
			s.exclusive[node] = map[*queue]struct{}{}
		}
		s.exclusive[node][q] = struct{}{}
	}
}

func (s *state) protectQueue(c topology.ProtectQueue) (plan, error) {
	return s.alterQueue(c.VHost, c.Name, func(q *topology.Queue) (changed bool, err error) {
		if c.Protected && (!q.Durable || q.Exclusive()) {
			return false, errs.New(errs.Invalid, "queue '%s' in vhost '%s' is transient or exclusive, so it cannot be protected", c.Name, c.VHost)
		}
		changed, q.Protected = q.Protected != c.Protected, c.Protected
		return changed, nil
	})
}

func (s *state) pauseQueue(c topology.PauseQueue) (plan, error) {
	return s.alterQueue(c.VHost, c.Name, func(q *topology.Queue) (changed bool, err error) {
		changed, q.Paused = q.Paused != c.Paused, c.Paused
		return changed, nil
	})
}

func (s *state) setQueueArguments(c topology.SetQueueArguments) (plan, error) {
	return s.alterQueue(c.VHost, c.Name, func(q *topology.Queue) (bool, error) {
		arguments, err := topology.CopyArguments(c.Arguments)
		if err != nil || amqp.Equal(arguments, q.Arguments) {
			return false, err
		}
		if !amqp.Equal(arguments["x-queue-type"], q.Arguments["x-queue-type"]) {
			return false, errs.New(errs.Invalid, "queue '%s' in vhost '%s' cannot change its type", c.Name, c.VHost)
		}
		q.Arguments = arguments
		return true, nil
	})
}

// alterQueue gives alter a copy of the queue.
func (s *state) alterQueue(vhost, name string, alter func(*topology.Queue) (changed bool, err error)) (plan, error) {
	v, err := s.vhost(vhost)
	if err != nil {
		return plan{}, err
	}
	q := v.queues.get(name)
	if q == nil {
		return plan{}, topology.NoQueue(vhost, name)
	}
	altered := *q.Load()
	if changed, err := alter(&altered); !changed {
		return plan{}, err
	}
	if altered.Behaviour, err = altered.DeriveBehaviour(); *altered.Behaviour != *q.Load().Behaviour {
		altered.Configured = s.next()
	}
	return plan{do: func(notice *topology.Notice) {
		q.Store(&altered)
		notice.Queues = append(notice.Queues, altered.ID)
	}}, err
}

// SizeOf is how many replicas a queue will have, if it is declared now.
func (t *Table) SizeOf(c topology.DeclareQueue) int {
	s := t.state.Load()
	v := s.vhosts.get(c.VHost)
	if v == nil {
		return topology.DefaultSize
	}
	q, err := newQueue(v.Load().WithDefaultType(c), 0, s.level())
	if err != nil {
		return topology.DefaultSize
	}
	return v.policySet().ApplyToQueue(q).Size()
}

func (s *state) deleteQueue(c topology.DeleteQueue) plan {
	q := s.queues.get(c.ID)
	if q == nil {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) { s.removeQueues([]*queue{q}, onRequest, notice) }}
}

// removeQueues goes by id, so that every node's notice is the same.
func (s *state) removeQueues(queues []*queue, why removal, notice *topology.Notice) {
	slices.SortFunc(queues, func(a, b *queue) int { return byID(a.Load(), b.Load()) })
	for _, q := range queues {
		declared := q.Load()
		v := s.vhosts.get(declared.VHost)
		v.removeBindings(q.inbound.list())
		v.queues.delete(declared.Name)
		v.queueCount--
		s.bury(declared, why) // First, so that a reader who misses the id finds the tombstone.
		s.queues.delete(declared.ID)
		s.countLoad(declared.Replicas, -1)
		delete(s.exclusive[declared.Owner.Sender.Node], q)
		notice.Queues = append(notice.Queues, declared.ID)
	}
}

func (s *state) placeQueue(c topology.PlaceQueue) (plan, error) {
	if len(c.Replicas) == 0 {
		return plan{}, errs.New(errs.Invalid, "queue %d needs at least one replica", c.ID)
	}
	q := s.queues.get(c.ID)
	if q == nil || !slices.Equal(q.Load().Replicas, c.Was) || slices.Equal(c.Was, c.Replicas) {
		return plan{}, nil
	}
	placed := *q.Load()
	placed.Replicas = slices.Clone(c.Replicas)
	for i := range placed.Replicas {
		if placed.Replicas[i].Epoch == 0 {
			placed.Replicas[i].Epoch = s.next()
		}
	}
	return s.moveQueue(q, &placed), nil
}

func (s *state) restartQueue(c topology.RestartQueue) (plan, error) {
	if len(c.Nodes) == 0 {
		return plan{}, errs.New(errs.Invalid, "queue %d needs at least one replica", c.ID)
	}
	q := s.queues.get(c.ID)
	if q == nil || !slices.Equal(q.Load().Replicas, c.Was) {
		return plan{}, nil
	}
	restarted := *q.Load()
	restarted.Epoch, restarted.Origin, restarted.Replicas = s.next(), c.Origin, nil
	for _, node := range c.Nodes {
		restarted.Replicas = append(restarted.Replicas, topology.Replica{Node: node, Epoch: s.next()})
	}
	if c.Loss != (topology.Acceptance{}) {
		earlier := restarted.Losses[max(0, len(restarted.Losses)+1-topology.MaxLosses):]
		restarted.Losses = append(slices.Clone(earlier), c.Loss)
	}
	return s.moveQueue(q, &restarted), nil
}

func (s *state) moveQueue(q *queue, moved *topology.Queue) plan {
	return plan{do: func(notice *topology.Notice) {
		s.countLoad(q.Swap(moved).Replicas, -1)
		s.countLoad(moved.Replicas, +1)
		notice.Queues = append(notice.Queues, moved.ID)
	}}
}

func (s *state) countLoad(replicas []topology.Replica, step int) {
	for i, replica := range replicas {
		l := s.loads.get(replica.Node)
		l.replicas += step
		if i == 0 {
			l.leads += step
		}
		s.loads.set(replica.Node, l)
	}
}
