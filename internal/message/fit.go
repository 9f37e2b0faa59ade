package message

// MaxProperties is the most bytes of properties that the largest frame can carry.
const MaxProperties = 128<<10 - 20

// addedHeaders are those that the broker adds to a message, the least needed first.
var addedHeaders = [][]string{
	{
		"x-first-death-queue", "x-first-death-reason", "x-first-death-exchange",
		"x-last-death-queue", "x-last-death-reason", "x-last-death-exchange",
	},
	{"x-delivery-count"},
	{"x-death"},
}

// Fit reports whether the properties take at most this many bytes, if need be without the headers
// that the broker added. So whatever a client could publish, a client like it can receive.
func (m *Message) Fit(most int) bool {
	for i := 0; len(m.Properties) > most && i < len(addedHeaders); i++ {
		view, _ := m.View()
		view.RemoveHeaders(addedHeaders[i]...)
		m.SetView(&view)
	}
	return len(m.Properties) <= most
}
