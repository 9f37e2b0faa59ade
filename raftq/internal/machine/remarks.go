package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

// remarks is what consumers have said of a message as they gave it back. Only the second level has any.
type remarks struct {
	unfailed uint16 // of its returns
	// The annotations are a record of their own in the log, so the message keeps its id and its place.
	annotationsSize uint32
	annotations     queue.MessageID
}

// annotate ignores a message that the sender does not hold.
func (m *Machine) annotate(s *sender, id queue.MessageID, record queue.Record) {
	if h := s.held.get(id); h != nil {
		h.annotations, h.annotationsSize, m.annotated = record.ID, record.Size, true
	}
}

// emitAbout adds an event that names a message, after one for its remarks if it has any.
func (s *sender) emitAbout(msg *message, kind EventKind, code byte, subject, number uint64) *encodedEvent {
	if msg.remarks != (remarks{}) {
		s.emit(Remarked, 0, 0, uint64(msg.unfailed)).setMessage(&message{id: msg.annotations, size: msg.annotationsSize})
	}
	event := s.emit(kind, code, subject, number)
	event.setMessage(msg)
	return event
}

// Remark completes the delivery of the event that follows a Remarked one.
func (e *Event) Remark(d *queue.Delivery) {
	d.Unfailed, d.Annotations = uint16(e.Count), queue.Record{ID: e.Delivery.ID, Size: e.Delivery.Size}
}
