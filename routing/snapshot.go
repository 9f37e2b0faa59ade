package routing

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"sort"
	"strings"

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
	snapshot.Bindings = describeInOrder(bindings)
	if err := snapshot.Write(w); err != nil {
		return 0, fmt.Errorf("export the routing table: %w", err)
	}
	return snapshot.Version, nil
}

func (s *state) list() (snapshot *topology.Snapshot, bindings []*binding) {
	snapshot = &topology.Snapshot{
		Format: s.level(), Version: ids.Version(s.version.Load()), ColdStart: ids.Version(s.coldStart.Load()),
		Members: *s.members.Load(), Removed: slices.Sorted(maps.Keys(s.removed)), Claims: s.sortedClaims(),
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
		for _, p := range v.sortedParameters() {
			snapshot.Parameters = append(snapshot.Parameters, *p)
		}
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

// Apart is Clone for a reader: the clone has no bindings, which come beside it, in order and by vhost.
func (t *Table) Apart() (*Table, map[string][]topology.Binding) {
	t.mu.Lock()
	snapshot, bindings := t.state.Load().list()
	t.mu.Unlock()
	clone, byVHost := &Table{}, map[string][]topology.Binding{}
	clone.state.Store(mustRestore(snapshot))
	for rest := describeInOrder(bindings); len(rest) > 0; {
		n := sort.Search(len(rest), func(i int) bool { return rest[i].VHost != rest[0].VHost })
		byVHost[rest[0].VHost], rest = rest[:n], rest[n:]
	}
	return clone, byVHost
}

func (s *state) clone() *state {
	snapshot, bindings := s.list()
	for _, b := range bindings {
		snapshot.Bindings = append(snapshot.Bindings, b.describe())
	}
	return mustRestore(snapshot)
}

func mustRestore(snapshot *topology.Snapshot) *state {
	clone, err := restore(snapshot)
	if err != nil {
		panic(err) // Everything in it was accepted before.
	}
	return clone
}

func compareExchanges(a, b *topology.Exchange) int {
	return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name))
}

// describeInOrder sorts bindings with the start of each key at hand. In a large table that spares most
// comparisons a trip to memory.
func describeInOrder(bindings []*binding) []topology.Binding {
	type entry struct {
		*binding
		source   *exchange
		toQueue  *queue
		keyStart [24]byte
	}
	entries := make([]entry, len(bindings))
	for i, b := range bindings {
		entries[i] = entry{binding: b, source: b.source, toQueue: b.toQueue}
		copy(entries[i].keyStart[:], b.key)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if a.source == b.source && a.toQueue == b.toQueue && a.toQueue != nil && a.keyStart != b.keyStart {
			return bytes.Compare(a.keyStart[:], b.keyStart[:])
		}
		return compareBindings(a.binding, b.binding)
	})
	described := make([]topology.Binding, len(entries))
	for i, e := range entries {
		described[i] = e.describe()
	}
	return described
}

func compareBindings(a, b *binding) int {
	switch {
	case a.source != b.source:
		return compareExchanges(&a.source.Exchange, &b.source.Exchange)
	case a.isExchange && !b.isExchange:
		return +1
	case b.isExchange && !a.isExchange:
		return -1
	case a.destination != b.destination:
		return strings.Compare(a.destination, b.destination)
	case a.key != b.key:
		return strings.Compare(a.key, b.key)
	}
	return strings.Compare(a.fingerprint, b.fingerprint)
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
	for _, claim := range snapshot.Claims {
		s.claims.set(claim.Link, claim)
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
	for _, p := range snapshot.Parameters {
		v, err := s.vhost(p.VHost)
		if err != nil {
			return err
		}
		s.storeParameter(v, &p)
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
