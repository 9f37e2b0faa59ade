package routing

const fanoutType = "fanout"

// fanout matches every binding.
type fanout struct{ chain }

func (*fanout) prepare(*binding) error { return nil }

func (f *fanout) match(w *walk) { w.followAll(&f.chain) }
