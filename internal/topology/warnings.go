package topology

import (
	"fmt"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Replicas is how many copies a queue has, in a cluster with as many nodes.
const Replicas = 3

// Warnings says what will not work as its author expects, in arguments or a policy's definition.
func Warnings(settings amqp.Table, hasExchange func(name string) bool) (warnings []string) {
	for _, key := range []string{"x-dead-letter-exchange", "dead-letter-exchange", AlternateExchangeArgument} {
		if name, ok := settings[key].(string); ok && !hasExchange(name) {
			fate := "messages that it should get are discarded"
			if strings.Contains(key, "dead-letter") {
				fate = "dead letters are parked in their queue"
			}
			warnings = append(warnings, fmt.Sprintf("%s names the exchange %+q, which does not exist: until it does, %s", key, name, fate))
		}
	}
	if key, asked := replicasAsked(settings); asked > Replicas {
		warnings = append(warnings, fmt.Sprintf("%s asks for %d replicas, but a queue has at most %d, and so outlives the loss of one node only", key, asked, Replicas))
	}
	return warnings
}

func replicasAsked(settings amqp.Table) (key string, asked int64) {
	for _, key := range []string{"x-quorum-initial-group-size", "target-group-size"} {
		if asked, ok := amqp.Integer(settings[key]); ok {
			return key, asked
		}
	}
	return "", 0
}

// AsksForMoreReplicas reports whether an argument or a policy asks for more than a queue can have.
func (q *Queue) AsksForMoreReplicas() bool {
	_, byArgument := replicasAsked(q.Arguments)
	_, byPolicy := replicasAsked(q.Policy.Definition)
	return max(byArgument, byPolicy) > Replicas
}
