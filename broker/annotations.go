package broker

import (
	"context"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Annotate adds the entries of a map to a message that the subscription holds. They stay with it,
// also as a dead letter. It needs the second format level.
func (s *Subscription) Annotate(id DeliveryID, annotations amqp10.Value) error {
	count := 0
	for key := range annotations.Entries() {
		if count++; key.Kind() != amqp10.KindSymbol || len(key.Bytes()) < 2 || string(key.Bytes()[:2]) != "x-" {
			return errs.New(errs.Invalid, "the annotation %.40q is not a symbol that begins with x-", key.Bytes())
		}
	}
	if count > message.MaxAnnotationCount {
		return errs.New(errs.Invalid, "an outcome has %d annotations, expected at most %d", count, message.MaxAnnotationCount)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.unacked.Find(uint64(id))
	if u == nil || count == 0 || s.reader != nil {
		return nil
	}
	merged := message.MergeAnnotations(s.annotations[u.id], annotations)
	if len(merged) > message.MaxAnnotations {
		return errs.New(errs.Invalid, "the annotations that consumers have added to a message take %d bytes, expected at most %d", len(merged), message.MaxAnnotations)
	}
	s.sender.Publish(queue.Meta{Annotates: u.id}, merged, nil, nil, 0)
	return nil
}

// loadAnnotations keeps those that the deliveries have already, since later ones are stored together with them.
func (s *Subscription) loadAnnotations(ctx context.Context, deliveries []queue.Delivery) error {
	var records []queue.Delivery
	var owners []queue.MessageID
	for i := 0; i < len(deliveries) && s.options.AsStored; i++ {
		if d := &deliveries[i]; d.Annotations.Size > 0 {
			records, owners = append(records, queue.Delivery{ID: d.Annotations.ID, Size: d.Annotations.Size, Term: d.Term}), append(owners, d.ID)
		}
	}
	if records == nil {
		return nil
	}
	payloads, err := s.sender.Peek(ctx, records)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.annotations == nil {
		s.annotations = map[queue.MessageID][]byte{}
	}
	for i, payload := range payloads {
		s.annotations[owners[i]] = append([]byte(nil), payload...)
	}
	return err
}

func (s *Subscription) forgetAnnotations(messages []queue.MessageID) {
	for i := 0; i < len(messages) && len(s.annotations) > 0; i++ {
		delete(s.annotations, messages[i])
	}
}
