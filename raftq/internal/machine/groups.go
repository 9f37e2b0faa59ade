package machine

import "slices"

// readerGroup is the consumers of a stream that share a name. One is active: the oldest or, in a partition
// of a super stream, the one whose place matches that of the partition, so that the partitions are spread.
type readerGroup struct {
	name      string
	partition uint32
	members   []*consumer // oldest first
	active    *consumer
	// yielding means that the active one has been told to stop. The next begins once it says that it has, or is gone.
	yielding bool
}

func (l *streamLog) join(c *consumer, name string, partition uint32) {
	if c == nil || c.group != nil {
		return
	}
	if l.groups == nil {
		l.groups = map[string]*readerGroup{}
	}
	if c.group = l.groups[name]; c.group == nil {
		c.group = &readerGroup{name: name, partition: partition}
		l.groups[name] = c.group
	}
	c.group.members = append(c.group.members, c)
	c.group.elect()
}

func (l *streamLog) leave(c *consumer) {
	g := c.group
	if g.members = slices.DeleteFunc(g.members, func(member *consumer) bool { return member == c }); g.active == c {
		g.active, g.yielding = nil, false
	}
	if c.group = nil; len(g.members) == 0 {
		delete(l.groups, g.name)
	} else {
		g.elect()
	}
}

func (g *readerGroup) yielded(c *consumer) {
	if g.active == c && g.yielding {
		g.active, g.yielding = nil, false
		g.elect()
	}
}

func (g *readerGroup) elect() {
	switch due := g.members[g.partition%uint32(len(g.members))]; {
	case g.active == nil:
		g.active = due
		due.sender.emit(Activated, 1, uint64(due.id), 0)
	case g.active != due && !g.yielding:
		g.yielding = true
		g.active.sender.emit(Activated, 0, uint64(g.active.id), 0)
	}
}
