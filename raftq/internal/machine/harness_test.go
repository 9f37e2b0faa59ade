package machine

import (
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	stored "github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// The tests describe entries with these plain values, so that the model never sees an encoding.

type testEntry struct {
	header Header
	items  []testItem
}

type testItem struct {
	kind     byte
	batch    BatchHeader // of an end item, only the sender
	commands []testCommand
	version  ids.Version
	settings queue.Settings
	labels   LabelRequest
	labelled []*modelMessage

	at queue.MessageID // where encode put it
}

type testCommand struct {
	op                 byte
	meta               queue.Meta
	routingKey, header string
	how                queue.Settlement
	messages           []queue.MessageID
	request            Request
	consumer           queue.ConsumerID
	options            queue.ConsumerOptions
	ifUnused, ifEmpty  bool
	after              queue.MessageID
	states             queue.State

	// Where encode put a publish.
	id   queue.MessageID
	size uint32
}

// headOf gives a message a routing key and, unless that is empty, the header h.
func headOf(routingKey, header string) []byte {
	m := stored.Stored{Message: stored.Message{Key: []byte(routingKey)}}
	if header != "" {
		var view stored.View
		view.SetHeaders(amqp.Table{"h": header})
		m.SetView(&view)
	}
	return m.AppendHead(nil)
}

func (e testEntry) encode(index uint64) []byte {
	entry := AppendHeader(nil, e.header)
	for i, item := range e.items {
		switch e.items[i].at = queue.MessageAt(index, uint32(len(entry))); item.kind {
		case itemLabels:
			var payloads [][]byte
			for _, m := range item.labelled {
				payloads = append(payloads, headOf(m.routingKey, m.header))
			}
			entry = item.labels.AppendAnswer(entry, payloads)
		case itemConfigure:
			entry = AppendConfigure(entry, e.header.Format, item.version, item.settings)
		case itemEndSender:
			entry = AppendEndSender(entry, item.batch.Sender)
		case itemBatch:
			b := Batch{Format: e.header.Format}
			for i := range item.commands {
				c, start := &item.commands[i], b.Len()
				c.addTo(&b)
				c.id, c.size = queue.MessageAt(index, uint32(len(entry)+start)), uint32(b.Len()-start)
			}
			entry = append(entry, b.Seal(item.batch)...)
		}
	}
	return entry
}

func (c *testCommand) addTo(b *Batch) {
	switch c.op {
	case opPublish:
		b.Publish(c.meta, headOf(c.routingKey, c.header), make([]byte, c.meta.BodySize))
	case opSettle:
		b.Settle(c.how, c.messages)
	case opSetLimit:
		b.SetLimit(c.consumer, c.options.Limit)
	case opConsume:
		b.Consume(c.request, c.consumer, c.options)
	case opCancel:
		b.Cancel(c.request, c.consumer)
	case opGet:
		b.Get(c.request)
	case opPurge:
		b.Purge(c.request)
	case opInspect:
		b.Inspect(c.request)
	case opClose:
		b.Close(c.request, c.ifUnused, c.ifEmpty)
	case opFlush:
		b.Flush(c.request)
	case opBrowse:
		b.Browse(c.request, c.after, c.states, c.options.Limit)
	case opRemove:
		b.Remove(c.request, c.messages)
	case opTake:
		b.Take(c.request, c.messages)
	case opUnpark:
		b.Unpark(c.request, c.messages)
	}
}

// failer is the part of testing.TB that the helpers need.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func eventsAfter(t failer, m *Machine, node ids.Node, after uint64) []Event {
	t.Helper()
	var events []Event
	for encoded := m.AppendEvents(nil, node, after); len(encoded) > 0; {
		var event Event
		var err error
		if encoded, err = NextEvent(encoded, &event); err != nil {
			t.Fatalf("the machine wrote an event that cannot be read: %v", err)
		}
		events = append(events, event)
	}
	return events
}

func mustApply(t failer, m *Machine, index uint64, entry []byte) {
	t.Helper()
	if err := m.Apply(index, entry); err != nil {
		t.Fatalf("entry %d: %v", index, err)
	}
}

func restored(t failer, m *Machine) *Machine {
	t.Helper()
	again, err := Restore(m.Snapshot())
	if err != nil {
		t.Fatalf("the machine wrote a snapshot that cannot be read: %v", err)
	}
	return again
}

func liveRuns(m *Machine) []run {
	var runs []run
	for start, length := range m.Live() {
		runs = append(runs, run{start, length})
	}
	return runs
}

func checkConservation(t failer, m *Machine) {
	t.Helper()
	c := m.Counts()
	accounted := c.Ready + c.Delayed + c.Unacknowledged + c.DeadLetters + c.Parked + c.Acknowledged + m.Forwarded()
	for _, n := range c.Discarded {
		accounted += n
	}
	if accounted != c.Published {
		t.Fatalf("%d messages were published but %d are accounted for: %+v", c.Published, accounted, c)
	}
}
