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
	// QoS0Dropped is a message for a subscriber at QoS 0 that had gone or was too far behind.
	QoS0Dropped Reason = "qos0_dropped"
	// Abandoned is an unconfirmed publish whose channel ended before the node could accept it.
	Abandoned Reason = "abandoned"
)

// Reasons returns these and the reasons of queues.
func Reasons() []Reason {
	reasons := []Reason{Unroutable, ReplyDropped, QoS0Dropped, Abandoned}
	for reason := range queue.Reasons {
		reasons = append(reasons, Reason(reason.String()))
	}
	return reasons
}
