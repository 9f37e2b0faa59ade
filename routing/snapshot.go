package routing

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Export writes the whole table and returns its version. Equal tables give equal bytes.
// Writers wait while the table is listed, but not while it is sorted and written.
func (t *Table) Export(w io.Writer) (ids.Version, error) {
	t.mu.Lock()
	snapshot, bindings := t.state.Load().list()
	t.mu.Unlock()

	slices.SortFunc(snapshot.Queues, func(a, b topology.Queue) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(snapshot.Tombstones, func(a, b topology.Tombstone) int { return cmp.Compare(a.Queue, b.Queue) })
	slices.SortFunc(snapshot.Exchanges, func(a, b topology.Exchange) int { return compareExchanges(&a, &b) })
	slices.SortFunc(bindings, compareBindings)
	for _, b := range bindings {
		snapshot.Bindings = append(snapshot.Bindings, b.describe())
	}
	if err := snapshot.Write(w); err != nil {
		return 0, fmt.Errorf("export the routing table: %w", err)
	}
	return snapshot.Version, nil
}

func (s *state) list() (snapshot *topology.Snapshot, bindings []*binding) {
	snapshot = &topology.Snapshot{
		Format: s.level(), Version: ids.Version(s.version.Load()), ColdStart: ids.Version(s.coldStart.Load()),
		Members: *s.members.Load(), Removed: slices.Sorted(maps.Keys(s.removed)),
	}
	for q := range s.queues.values() {
		snapshot.Queues = append(snapshot.Queues, *q.Load())
	}
	for stone := range s.tombstones.values() {
		snapshot.Tombstones = append(snapshot.Tombstones, *stone)
	}
	for v := range s.vhosts.values() {
		for x := range v.exchanges.values() {
			if !isBuiltIn(x.Name) {
				snapshot.Exchanges = append(snapshot.Exchanges, x.Exchange)
			}
			bindings = slices.AppendSeq(bindings, maps.Values(x.outbound))
		}
	}
	s.listAdministration(snapshot)
	return snapshot, bindings
}

func (s *state) listAdministration(snapshot *topology.Snapshot) {
	for _, v := range s.sortedVHosts() {
		snapshot.VHosts = append(snapshot.VHosts, *v.Load())
		snapshot.Policies = append(snapshot.Policies, v.policySet().List(false)...)
		snapshot.Policies = append(snapshot.Policies, v.policySet().List(true)...)
	}
	for _, user := range s.sortedUsers() {
		snapshot.Users = append(snapshot.Users, *user)
	}
	snapshot.Permissions, snapshot.TopicPermissions = s.permissions()
	snapshot.GlobalParameters = s.globalParameters()
	snapshot.HadFirstAdministrator = s.hadFirstAdministrator
}

// Clone returns an equal table without watchers, on which changes can be tried out.
func (t *Table) Clone() *Table {
	t.mu.Lock()
	defer t.mu.Unlock()
	clone := &Table{}
	clone.state.Store(t.state.Load().clone())
	return clone
}

func (s *state) clone() *state {
	snapshot, bindings := s.list()
	for _, b := range bindings {
		snapshot.Bindings = append(snapshot.Bindings, b.describe())
	}
	clone, err := restore(snapshot)
	if err != nil {
		panic(err) // Everything in it was accepted before.
	}
	return clone
}

func compareExchanges(a, b *topology.Exchange) int {
	return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name))
}

func compareBindings(a, b *binding) int {
	switch {
	case a.source != b.source:
		return compareExchanges(&a.source.Exchange, &b.source.Exchange)
	case a.isExchange && !b.isExchange:
		return +1
	case b.isExchange && !a.isExchange:
		return -1
	}
	return cmp.Or(cmp.Compare(a.destination, b.destination), cmp.Compare(a.key, b.key),
		cmp.Compare(a.fingerprint, b.fingerprint))
}

// Import replaces the table with an exported one, in one step, and tells the watchers.
// After an error the table is as it was.
func (t *Table) Import(r io.Reader) error {
	s, err := readState(r)
	if err != nil {
		return fmt.Errorf("import the routing table: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Store(s)
	t.notify(topology.Notice{Reset: true, Members: true, Access: true})
	return nil
}

func readState(r io.Reader) (*state, error) {
	snapshot, err := topology.ReadSnapshot(r)
	if err != nil {
		return nil, err
	}
	return restore(snapshot)
}

func restore(snapshot *topology.Snapshot) (*state, error) {
	s := newState()
	s.format.Store(uint32(snapshot.Format))
	if err := s.restoreAdministration(snapshot); err != nil {
		return nil, err
	}
	s.version.Store(uint64(snapshot.Version))
	s.coldStart.Store(uint64(snapshot.ColdStart))
	members := snapshot.Members
	s.members.Store(&members)
	for _, node := range snapshot.Removed {
		s.removed[node] = true
	}
	for _, stone := range snapshot.Tombstones {
		s.setTombstone(stone)
	}
	for _, q := range snapshot.Queues {
		v, err := s.vhost(q.VHost)
		if err != nil {
			return nil, err
		}
		s.addQueue(v, &q)
	}
	for _, x := range snapshot.Exchanges {
		if _, err := s.perform(topology.DeclareExchange{Exchange: x}, &topology.Notice{}); err != nil {
			return nil, err
		}
	}
	for _, listed := range snapshot.Bindings {
		b, err := s.newBinding(listed)
		if err != nil {
			return nil, err
		}
		if b.source.outbound[b.bindingID] == nil {
			b.attach()
		}
	}
	return s, nil
}

func (s *state) restoreAdministration(snapshot *topology.Snapshot) error {
	s.hadFirstAdministrator = snapshot.HadFirstAdministrator
	for _, described := range snapshot.VHosts {
		s.vhosts.set(described.Name, newVHost(described))
	}
	for _, user := range snapshot.Users {
		s.users.set(user.Name, &user)
	}
	var changes []topology.Change
	for _, permission := range snapshot.Permissions {
		changes = append(changes, topology.SetPermission{Permission: permission})
	}
	for _, permission := range snapshot.TopicPermissions {
		changes = append(changes, topology.SetTopicPermission{Permission: permission})
	}
	for _, policy := range snapshot.Policies {
		changes = append(changes, topology.PutPolicy{Policy: policy})
	}
	for _, parameter := range snapshot.GlobalParameters {
		changes = append(changes, topology.SetGlobalParameter{Parameter: parameter})
	}
	for _, change := range changes {
		if _, err := s.perform(change, &topology.Notice{}); err != nil {
			return err
		}
	}
	return nil
}
