package routing

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Table is the routing table. It is safe for concurrent use. The objects that it returns are shared
// and must not be altered.
type Table struct {
	// mu serialises writers, and guards watchers and the parts of the state that readers leave alone.
	mu       sync.Mutex
	watchers []func(topology.Notice)

	state atomic.Pointer[state] // replaced only by Import
}

type state struct {
	version, coldStart atomic.Uint64
	format             atomic.Uint32
	vhosts             index[string, *vhost]
	users              index[string, *topology.User]
	globals            index[string, *topology.GlobalParameter]
	claims             index[ids.Link, topology.Claim]
	hadParameters      atomic.Bool
	queues             index[ids.Queue, *queue]
	tombstones         index[ids.Queue, *topology.Tombstone]
	loads              index[ids.Node, load]
	members            atomic.Pointer[[]topology.Member] // by id

	// For the writer only.
	exclusive             map[ids.Node]map[*queue]struct{}
	removed               map[ids.Node]bool
	hadFirstAdministrator bool
}

// NewTable returns the table at version 0, which has the default vhost and the user guest.
func NewTable() *Table {
	s := newState()
	s.vhosts.set(topology.DefaultVHost, newVHost(topology.VHost{Name: topology.DefaultVHost, Description: "Default virtual host"}))
	s.addAdministrator(topology.Guest())
	t := &Table{}
	t.state.Store(s)
	return t
}

func newState() *state {
	s := &state{
		exclusive: map[ids.Node]map[*queue]struct{}{},
		removed:   map[ids.Node]bool{},
	}
	s.format.Store(uint32(format.First))
	s.members.Store(new([]topology.Member))
	return s
}

// A plan is a change that has passed every check, and so cannot fail halfway.
type plan struct {
	queue ids.Queue              // for Result.Queue
	do    func(*topology.Notice) // nil if the table is already as asked
}

// Apply makes a change. The version rises by one if anything differs afterwards.
// A refusal is an *errs.Error, and leaves the table as it was.
func (t *Table) Apply(change topology.Change) (topology.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.state.Load()
	p, err := s.plan(change)
	if err != nil {
		return topology.Result{}, err
	}
	result := s.result(p)
	if result.Changed {
		var notice topology.Notice
		p.do(&notice)
		s.version.Store(uint64(result.Version))
		t.notify(notice)
	}
	return result, nil
}

// Check returns what Apply would return now, and changes nothing.
func (t *Table) Check(change topology.Change) (topology.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.state.Load()
	p, err := s.plan(change)
	if err != nil {
		return topology.Result{}, err
	}
	return s.result(p), nil
}

func (s *state) result(p plan) topology.Result {
	if p.do == nil {
		return topology.Result{Version: ids.Version(s.version.Load()), Queue: p.queue}
	}
	return topology.Result{Version: s.next(), Changed: true, Queue: p.queue}
}

// next is the version of the change that is being planned or made.
func (s *state) next() ids.Version { return ids.Version(s.version.Load() + 1) }

func (s *state) plan(change topology.Change) (plan, error) {
	if err := s.checkFormat(change); err != nil {
		return plan{}, err
	}
	switch c := change.(type) {
	case topology.DeclareQueue:
		return s.declareQueue(c, "")
	case topology.DeleteQueue:
		return s.deleteQueue(c), nil
	case topology.PlaceQueue:
		return s.placeQueue(c)
	case topology.RestartQueue:
		return s.restartQueue(c)
	case topology.ClearTombstones:
		return s.clearTombstones(c), nil
	case topology.DeclareExchange:
		return s.declareExchange(c)
	case topology.DeleteExchange:
		return s.deleteExchange(c)
	case topology.Bind:
		return s.bind(c)
	case topology.Unbind:
		return s.unbind(c)
	case topology.BeginIncarnation:
		return s.beginIncarnation(c), nil
	case topology.EndIncarnation:
		return s.endIncarnation(c), nil
	case topology.SetMemberState:
		return s.setMemberState(c)
	case topology.SetZone:
		return s.setZone(c), nil
	case topology.RemoveMember:
		return s.removeMember(c), nil
	case topology.ColdStart:
		return plan{do: s.startCold}, nil
	case topology.RaiseFormat:
		return s.raiseFormat(c)
	case topology.PutVHost:
		return s.putVHost(c)
	case topology.DeleteVHost:
		return s.deleteVHost(c)
	case topology.SetVHostLimit:
		return s.setVHostLimit(c)
	case topology.PutUser:
		return s.putUser(c)
	case topology.RetirePassword:
		return s.retirePassword(c)
	case topology.SetQueueArguments:
		return s.setQueueArguments(c)
	case topology.PauseQueue:
		return s.pauseQueue(c)
	case topology.ProtectQueue:
		return s.protectQueue(c)
	case topology.DeleteUser:
		return s.deleteUser(c), nil
	case topology.SetUserLimit:
		return s.setUserLimit(c)
	case topology.CreateFirstAdministrator:
		return s.createFirstAdministrator(c)
	case topology.SetPermission:
		return s.setPermission(c)
	case topology.ClearPermission:
		return s.clearPermission(c), nil
	case topology.SetTopicPermission:
		return s.setTopicPermission(c)
	case topology.ClearTopicPermissions:
		return s.clearTopicPermissions(c), nil
	case topology.PutPolicy:
		return s.putPolicy(c)
	case topology.DeletePolicy:
		return s.deletePolicy(c), nil
	case topology.SetGlobalParameter:
		return s.setGlobalParameter(c)
	case topology.ClearGlobalParameter:
		return s.clearGlobalParameter(c), nil
	case topology.SetParameter:
		return s.setParameter(c)
	case topology.ClearParameter:
		return s.clearParameter(c), nil
	case topology.ClaimLinks:
		return s.claimLinks(c), nil
	case topology.ChangeSet:
		return s.batch(c)
	case topology.Mandated:
		return s.mandated(c)
	}
	panic(fmt.Sprintf("routing: no rule for a %T", change))
}

// Watch has f called after each change has become visible, in order. It runs inside Apply or Import,
// so it must not block, and may call only the methods that take no lock: not Apply, Check, Clone,
// Export, Import, Watch or those that list bindings.
func (t *Table) Watch(f func(topology.Notice)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchers = append(t.watchers, f)
}

func (t *Table) notify(notice topology.Notice) {
	for _, f := range t.watchers {
		f(notice)
	}
}

// Version returns the latest version whose change is wholly visible.
func (t *Table) Version() ids.Version { return ids.Version(t.state.Load().version.Load()) }

// ColdStart returns the version of the latest cold start, or zero.
func (t *Table) ColdStart() ids.Version { return ids.Version(t.state.Load().coldStart.Load()) }

func checkLength(what, name string) error {
	if len(name) > amqp.MaxShortString {
		return errs.New(errs.Invalid,
			"%s has %d bytes, expected at most %d", what, len(name), amqp.MaxShortString)
	}
	return nil
}
