package topology

import (
	"fmt"
	"math"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// The policy keys for order and shares. With x- before them they are arguments.
const (
	orderBy    = "order-by"
	shareBy    = "share-by"
	shareLimit = "share-limit"
)

var (
	orderingKeys = []string{orderBy, shareBy, shareLimit}
	shareLimits  = between(1, math.MaxInt32)
)

// IsOrderingKey takes a policy's key, or an argument without its x-.
func IsOrderingKey(key string) bool { return key == orderBy || key == shareBy || key == shareLimit }

func namesOrdering(settings amqp.Table, prefix string) bool {
	for _, key := range orderingKeys {
		if _, present := settings[prefix+key]; present {
			return true
		}
	}
	return false
}

func selector(value any) string {
	if s, _ := value.(string); !message.Selector(s).Valid() {
		return fmt.Sprintf("%s or header:NAME, with a name of 1 to %d bytes and no space around it", message.ByRoutingKey, amqp.MaxShortString)
	}
	return ""
}

// CheckOrdering refuses a new queue's bad arguments for order and shares. The first level stored those
// unseen like any unknown ones, so a stored queue is never refused for them.
func (q *Queue) CheckOrdering() error {
	if q.Format < format.Second {
		return nil
	}
	for _, key := range orderingKeys {
		if value, present := q.Arguments["x-"+key]; present {
			if problem := expecting(policyKeys[key].check)(value); problem != "" {
				return q.resource().invalid("x-"+key, problem)
			}
		}
	}
	if q.Arguments["x-"+shareLimit] != nil && q.Arguments["x-"+shareBy] == nil {
		return q.resource().invalid("x-"+shareLimit, "it needs x-"+shareBy+", which says what a tenant is")
	}
	return nil
}

func (q *Queue) checkSameOrdering(d DeclareQueue) error {
	for _, key := range orderingKeys {
		if err := q.resource().sameArgument("x-"+key, d.Arguments, q.Arguments); err != nil && q.Format >= format.Second {
			return err
		}
	}
	return nil
}

// setOrdering passes over bad values, which only the first level can have stored.
func setOrdering(s *queue.Settings, arguments amqp.Table) {
	for key, into := range map[string]*message.Selector{orderBy: &s.OrderBy, shareBy: &s.ShareBy} {
		if value, _ := arguments["x-"+key].(string); selector(value) == "" {
			*into = message.Selector(value)
		}
	}
	if value := arguments["x-"+shareLimit]; s.ShareBy != "" && shareLimits(value) == "" {
		s.ShareLimit = limit(value)
	}
}
