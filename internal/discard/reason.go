package discard

import "github.com/trefoil-mq/trefoil/internal/queue"

// Reason says why a message was dropped. The values are what the API and the metrics show.
type Reason string

// The reasons for which a message reaches no queue.
const (
	// Unroutable is a message that no queue took, and that was not returned to its publisher.
	Unroutable Reason = "unroutable"
	// ReplyDropped is a direct reply whose consumer had gone or was too far behind.
	ReplyDropped Reason = "reply_dropped"
	// Abandoned is an unconfirmed publish whose channel ended before the node could accept it.
	Abandoned Reason = "abandoned"
)

var queueReasons = [queue.Reasons]Reason{
	queue.Rejected:             "rejected",
	queue.Expired:              "expired",
	queue.Overflowed:           "overflow",
	queue.OverDeliveryLimit:    "delivery_limit",
	queue.Purged:               "purged",
	queue.Deleted:              "deleted",
	queue.TransientAtColdStart: "transient",
	queue.DeadLetterUnroutable: "dead_letter_unroutable",
	queue.DeadLetterCycle:      "cycle",
	queue.Damaged:              "damaged",
	queue.Duplicate:            "duplicate",
	queue.Removed:              "removed",
}

// Reasons returns every reason.
func Reasons() []Reason {
	return append([]Reason{Unroutable, ReplyDropped, Abandoned}, queueReasons[:]...)
}
