package wal

// checkpoint makes next the group's state and writes all of it as one record, after which the group holds
// only that record and the bytes it refers to. The caller holds g.mu.
func (g *Group) checkpoint(next state) (Ticket, error) {
	ticket, err := g.restate(&record{typ: recordCheckpoint, term: next.vote.Term}, next.encode(), next.referred())
	if err == nil {
		g.state = next
		g.wrote()
	}
	return ticket, err
}

// rewrite moves the group's journal to the head of the log. The caller holds g.mu.
func (g *Group) rewrite(next state) (Ticket, error) {
	if g.exists.Load() {
		return g.checkpoint(next)
	}
	if len(g.holds) == 0 {
		return 0, nil
	}
	return g.restate(&record{typ: recordDrop}, nil, nil)
}

// restate places a record that supersedes all the group's earlier ones, and exchanges its holds.
func (g *Group) restate(r *record, data []byte, referred holds) (Ticket, error) {
	if err := checkSize(data); err != nil {
		return 0, err
	}
	r.group, r.sum = g.id, checksum(data)
	l := g.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return 0, l.refusal
	}
	l.acquire(referred)
	ticket := l.place(r, data, &referred)
	l.release(g.holds)
	g.holds = referred
	return ticket, nil
}

// encode gives a checkpoint's payload, in varints. A step is the difference from the row before, zigzag
// encoded for positions. Text is a length and bytes.
//
//	term, voted term, voted for (text)
//	snapshot index, term, note (text), state position, length, CRC
//	first index, count, then for each entry: term, kind, position step, length, CRC
//	count, then for each live extent:        index step, offset, length, position step
//	count, then for each fetched extent:     the same
func (s *state) encode() []byte {
	const fixedBytes, entryBytes, extentBytes = 96, 14, 9 // Typical sizes, to allocate once.
	e := make(encoder, 0, fixedBytes+len(s.snapshot.meta)+entryBytes*len(s.entries)+extentBytes*(len(s.live)+len(s.fetched)))
	e.numbers(s.vote.Term, s.vote.VotedTerm)
	e.text(s.vote.VotedFor)
	e.numbers(s.snapshot.index, s.snapshot.term)
	e.text(string(s.snapshot.meta))
	e.numbers(uint64(s.snapshot.state.at), uint64(s.snapshot.state.length), uint64(s.snapshot.state.sum))
	e.numbers(s.first, uint64(len(s.entries)))
	var at position
	for _, ref := range s.entries {
		e.numbers(ref.term, uint64(ref.kind), zigzag(ref.at-at), uint64(ref.length), uint64(ref.sum))
		at = ref.at
	}
	for _, table := range [...]extents{s.live, s.fetched} {
		e.numbers(uint64(len(table)))
		var before extent
		for _, x := range table {
			e.numbers(x.Index-before.Index, uint64(x.Offset), uint64(x.Length), zigzag(x.at-before.at))
			before = x
		}
	}
	return e
}

func decodeState(payload []byte) (state, error) {
	d := decoder{rest: payload}
	var s state
	s.vote = Vote{Term: d.number(), VotedTerm: d.number(), VotedFor: d.text()}
	s.snapshot.index, s.snapshot.term = d.number(), d.number()
	if meta := d.text(); meta != "" {
		s.snapshot.meta = []byte(meta)
	}
	s.snapshot.state = stored{at: position(d.number()), length: uint32(d.number()), sum: uint32(d.number())}
	s.first = d.number()
	s.entries = make([]entryRef, d.count())
	var at position
	for i := range s.entries {
		ref := &s.entries[i]
		ref.term, ref.kind = d.number(), uint8(d.number())
		at += unzigzag(d.number())
		ref.stored = stored{at: at, length: uint32(d.number()), sum: uint32(d.number())}
	}
	for _, table := range [...]*extents{&s.live, &s.fetched} {
		*table = make(extents, d.count())
		var x extent
		for i := range *table {
			x.Span = Span{Index: x.Index + d.number(), Offset: uint32(d.number()), Length: uint32(d.number())}
			x.at += unzigzag(d.number())
			(*table)[i] = x
		}
	}
	return s, d.err
}

func zigzag(step position) uint64 { return uint64(step)<<1 ^ uint64(int64(step)>>63) }

func unzigzag(v uint64) position { return position(v>>1 ^ -(v & 1)) }
