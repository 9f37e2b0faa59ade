package machine

import (
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// append encodes the end of a stream's snapshot.
//
//	stream:  | last chunk | copied | exact | segments | sequences | stored offsets | groups |
//	segment: | first | end | records | size | began | written |
//	group:   | name | partition | yielding 1 | members, each: node, consumer's id, is active 1 |
func (l *streamLog) append(b []byte) []byte {
	segments := slices.Collect(l.extent.Segments())
	b = appendUnsigned(b, l.extent.LastChunk, l.copied, l.exact, uint64(len(segments)))
	for _, s := range segments {
		b = appendUnsigned(b, s.First, s.End, s.Records, uint64(s.Size), uint64(s.Began), uint64(s.Written))
	}
	b = appendUnsigned(l.offsets.append(l.sequences.append(b)), uint64(len(l.groups)))
	for _, name := range slices.Sorted(maps.Keys(l.groups)) {
		g := l.groups[name]
		b = append(appendUnsigned(appendBytes(b, []byte(name)), uint64(g.partition)), flagIf(g.yielding, 1))
		b = appendUnsigned(b, uint64(len(g.members)))
		for _, c := range g.members {
			b = append(appendUnsigned(b, uint64(c.sender.Node), uint64(c.id)), flagIf(c == g.active, 1))
		}
	}
	return b
}

func (r *restorer) stream() {
	l := &streamLog{extent: stream.Extent{LastChunk: r.unsigned()}, copied: r.unsigned(), exact: r.unsigned(), groups: map[string]*readerGroup{}}
	r.m.stream = l
	r.each(func() {
		s := stream.Segment{First: r.unsigned(), End: r.unsigned(), Records: r.unsigned(), Size: int64(r.unsigned()), Began: int64(r.unsigned()), Written: int64(r.unsigned())}
		if r.require(l.extent.Next() <= s.First && s.First < s.End && 0 < s.Size && s.Size <= horizon); l.size > 0 {
			l.extent.Closed = append(l.extent.Closed, l.extent.Open)
		}
		l.extent.Open, l.records, l.size = s, l.records+s.Records, l.size+s.Size
	})
	r.names(&l.sequences, maxPublishers)
	r.names(&l.offsets, maxOffsets)
	r.each(func() {
		g := &readerGroup{name: string(r.bytes()), partition: uint32(r.unsigned()), yielding: r.bool()}
		r.each(func() { r.member(g) })
		r.require(g.active != nil && l.groups[g.name] == nil)
		l.groups[g.name] = g
	})
}

func (r *restorer) member(g *readerGroup) {
	s, id, active := r.m.liveSender(ids.Node(r.unsigned())), queue.ConsumerID(r.unsigned()), r.bool()
	if r.require(s != nil && s.consumers[id] != nil && s.consumers[id].group == nil); r.failed {
		return
	}
	c := s.consumers[id]
	if c.group, g.members = g, append(g.members, c); active {
		g.active = c
	}
}
