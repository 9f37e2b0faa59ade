package routing

const directType = "direct"

// direct matches the bindings whose key equals the routing key, byte for byte.
type direct struct{ byKey index[string, *chain] }

func (*direct) prepare(*binding) error { return nil }

func (d *direct) add(b *binding) {
	c := d.byKey.get(b.key)
	if c == nil {
		c = &chain{}
		d.byKey.set(b.key, c)
	}
	c.add(b)
}

func (d *direct) remove(b *binding) {
	c := d.byKey.get(b.key)
	c.remove(b)
	if c.empty() {
		d.byKey.delete(b.key)
	}
}

func (d *direct) match(w *walk, key string) {
	if c := d.byKey.get(key); c != nil {
		w.followAll(c)
	}
}
