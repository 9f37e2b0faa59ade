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
		snapshot.Bindings = append(snapshot.Bindings, topology.Binding{
			VHost: b.source.VHost, Source: b.source.Name, Destination: b.destination,
			ToExchange: b.isExchange, Key: b.key, Arguments: b.arguments,
		})
	}
	if err := snapshot.Write(w); err != nil {
		return 0, fmt.Errorf("export the routing table: %w", err)
	}
	return snapshot.Version, nil
}

func (s *state) list() (snapshot *topology.Snapshot, bindings []*binding) {
	snapshot = &topology.Snapshot{
		Version: ids.Version(s.version.Load()), ColdStart: ids.Version(s.coldStart.Load()),
		Members: *s.members.Load(), Removed: slices.Sorted(maps.Keys(s.removed)),
	}
	for q := range s.queues.values() {
		snapshot.Queues = append(snapshot.Queues, *q.Load())
	}
	for stone := range s.tombstones.values() {
		snapshot.Tombstones = append(snapshot.Tombstones, *stone)
	}
	for _, v := range s.vhosts {
		for x := range v.exchanges.values() {
			if !isBuiltIn(x.Name) {
				snapshot.Exchanges = append(snapshot.Exchanges, x.Exchange)
			}
			bindings = slices.AppendSeq(bindings, maps.Values(x.outbound))
		}
	}
	return snapshot, bindings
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
	t.notify(topology.Notice{Reset: true, Members: true})
	return nil
}

func readState(r io.Reader) (*state, error) {
	snapshot, err := topology.ReadSnapshot(r)
	if err != nil {
		return nil, err
	}
	s := newState()
	s.version.Store(uint64(snapshot.Version))
	s.coldStart.Store(uint64(snapshot.ColdStart))
	members := snapshot.Members
	s.members.Store(&members)
	for _, node := range snapshot.Removed {
		s.removed[node] = true
	}
	for _, stone := range snapshot.Tombstones {
		s.setTombstone(stone.Queue, stone.Nodes)
	}
	for _, q := range snapshot.Queues {
		v, err := s.vhost(q.VHost)
		if err != nil {
			return nil, err
		}
		s.addQueue(v, &q)
	}
	for _, x := range snapshot.Exchanges {
		p, err := s.declareExchange(topology.DeclareExchange{Exchange: x})
		if err != nil {
			return nil, err
		}
		if p.do != nil {
			p.do(&topology.Notice{})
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
