package crashfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

type directory struct {
	names   map[string]*inode
	synced  map[string]*inode
	pending []link // what turns synced into names
}

// link is a creation (no from), a removal (no to) or a rename. Each is atomic.
type link struct {
	from, to string
	node     *inode
}

func (l link) apply(names map[string]*inode) {
	delete(names, l.from)
	if l.to != "" {
		names[l.to] = l.node
	}
}

// possible reports whether the earlier changes that this one needs have happened.
func (l link) possible(names map[string]*inode) bool {
	if l.from == "" {
		return names[l.to] == nil
	}
	return names[l.from] == l.node
}

func (d *directory) change(l link) {
	l.apply(d.names)
	d.pending = append(d.pending, l)
}

func (d *directory) crash(random *rand.Rand) *directory {
	names := map[string]*inode{}
	maps.Copy(names, d.synced)
	for _, l := range d.pending {
		if random.IntN(2) == 0 && l.possible(names) {
			l.apply(names)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		names[name] = names[name].crash(random)
	}
	return &directory{names: names, synced: maps.Clone(names)}
}
