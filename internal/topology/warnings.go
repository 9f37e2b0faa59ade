package topology

import (
	"fmt"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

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
	for _, key := range []string{targetSizeKey, targetSizeArgument, initialSizeArgument, clusterSize, "x-" + clusterSize} {
		if asked, _ := amqp.Integer(settings[key]); asked > 0 && int64(groupSize(asked)) != asked {
			warnings = append(warnings, fmt.Sprintf("%s asks for %d replicas, but a queue has 1, 3, 5 or 7: it gets %d", key, asked, groupSize(asked)))
		}
	}
	return warnings
}
