package machine

import (
	"container/list"

	"github.com/trefoil-mq/trefoil/internal/stream"
)

// names holds a stream's stored offsets, its publishers' sequences, or the keys in once.go. The zero value is empty.
type names struct {
	byName map[string]*list.Element
	order  list.List // of *stream.Named, the one that has been unchanged for longest first
}

// Every replica keeps these in memory. One more makes a stream forget the name that it has not heard of for longest.
const maxPublishers, maxOffsets = 16 << 10, 64 << 10

func (n *names) get(name string) stream.Answer {
	if e := n.byName[name]; e != nil {
		return stream.Answer{Value: e.Value.(*stream.Named).Value, Found: true}
	}
	return stream.Answer{}
}

func (n *names) set(name string, value uint64, most int) {
	if e := n.byName[name]; e != nil {
		e.Value.(*stream.Named).Value = value
		n.order.MoveToBack(e)
		return
	}
	if n.byName == nil {
		n.byName = map[string]*list.Element{}
	}
	if n.byName[name] = n.order.PushBack(&stream.Named{Name: name, Value: value}); len(n.byName) > most {
		delete(n.byName, n.order.Remove(n.order.Front()).(*stream.Named).Name)
	}
}

func (n *names) delete(name string) {
	if e := n.byName[name]; e != nil {
		n.order.Remove(e)
		delete(n.byName, name)
	}
}

// append encodes them as a list.
//
//	| name | value |
func (n *names) append(b []byte) []byte {
	b = appendUnsigned(b, uint64(len(n.byName)))
	for _, named := range n.all() {
		b = appendUnsigned(appendBytes(b, []byte(named.Name)), named.Value)
	}
	return b
}

func (r *restorer) names(into *names, most int) {
	r.each(func() { into.set(string(r.bytes()), r.unsigned(), most) })
}

func (n *names) all() (all []stream.Named) {
	for e := n.order.Front(); e != nil; e = e.Next() {
		all = append(all, *e.Value.(*stream.Named))
	}
	return all
}

// Names returns a stream's stored offsets or its sequences, the oldest first.
func (m *Machine) Names(which stream.Question) []stream.Named {
	switch {
	case m.stream == nil:
		return nil
	case which == stream.Sequence:
		return m.stream.sequences.all()
	}
	return m.stream.offsets.all()
}
