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

// Fit reports whether the properties, which are of AMQP091, take at most this many bytes, if need be without the headers
// that the broker added. So whatever a client could publish, a client like it can receive.
func (m *Message) Fit(most int) bool {
	for i := 0; len(m.Properties) > most && i < len(addedHeaders); i++ {
		view, _ := m.View()
		view.RemoveHeaders(addedHeaders[i]...)
		m.SetView(&view)
	}
	return len(m.Properties) <= most
}

// Deliverable reports whether the properties are within MaxProperties, also once they are converted.
func (m *Message) Deliverable() bool {
	// No value grows by more than this, and weightless elements of arrays by a few KiB together.
	const growth = 16
	if len(m.Properties) > MaxProperties || m.Protocol == AMQP091 {
		return len(m.Properties) <= MaxProperties
	}
	if len(m.Properties) < MaxProperties/2/growth {
		return true
	}
	view, _ := m.View()
	return len(view.Append(nil)) <= MaxProperties
}
