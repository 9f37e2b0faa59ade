package definitions

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// ForRabbitMQ returns an export without what RabbitMQ 4.2 would refuse or ignore, and a sentence for each such thing.
func ForRabbitMQ(export []byte) (portable []byte, leftOut []string, err error) {
	var p porting
	decoder := json.NewDecoder(bytes.NewReader(export))
	decoder.UseNumber()
	if err := decoder.Decode(&p.document); err != nil {
		return nil, nil, fmt.Errorf("read the export: %w", err)
	}
	p.Policies = slices.DeleteFunc(p.Policies, func(policy Policy) bool {
		return !p.keepsPolicy(label("policy", policy.VHost, policy.Name), policy.Definition)
	})
	p.Parameters = slices.DeleteFunc(p.Parameters, func(parameter parameter) bool {
		value, _ := parameter.Value.(map[string]any)
		if parameter.Component == vhostLimitsComponent {
			p.strip(label("limits of vhost", "", parameter.VHost), value, func(key string) bool { return key == topology.MaxBytes })
			return len(value) == 0
		}
		definition, isPolicy := value["definition"].(map[string]any)
		return isPolicy && !p.keepsPolicy(label("operator policy", parameter.VHost, parameter.Name), definition)
	})
	p.Queues = slices.DeleteFunc(p.Queues, func(q queue) bool { return q.Arguments[typeArgument] == topology.StoreType }) // RabbitMQ keeps its own.
	for i := range p.Queues {
		p.portQueue(&p.Queues[i])
	}
	p.Exchanges = slices.DeleteFunc(p.Exchanges, func(x exchange) bool { return !p.keepsExchange(x) })
	return p.encode(), p.leftOut, nil
}

type porting struct {
	document
	leftOut []string
}

func label(kind string, vhost, name text.Name) string {
	if vhost == "" {
		return fmt.Sprintf("%s %q", kind, name)
	}
	return fmt.Sprintf("%s %q in vhost %q", kind, name, vhost)
}

// isOurs takes a policy's key, or an argument without its x-.
func isOurs(key string) bool {
	return strings.HasPrefix(key, "delayed-retry-") || key == "message-deduplication" || key == "cache-ttl" || key == "cache-size" ||
		topology.IsOrderingKey(key)
}

func (p *porting) strip(owner string, settings map[string]any, unwanted func(key string) bool) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if unwanted(key) {
			delete(settings, key)
			p.leftOut = append(p.leftOut, fmt.Sprintf("%s: the key %q", owner, key))
		}
	}
}

func (p *porting) keepsPolicy(owner string, definition map[string]any) bool {
	if p.strip(owner, definition, func(key string) bool { return isOurs(key) || strings.HasPrefix(key, "ha-") }); len(definition) == 0 {
		p.leftOut = append(p.leftOut, owner+", which has no other key, so one of lower priority may apply in its place")
	}
	return len(definition) > 0
}

// refusedArguments are those that RabbitMQ takes only for the other type of queue.
var refusedArguments = map[string][]string{
	classic: {"x-delivery-limit", "x-dead-letter-strategy", "x-quorum-initial-group-size", "x-max-in-memory-length", "x-max-in-memory-bytes"},
	quorum:  {"x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"},
}

func (p *porting) portQueue(q *queue) {
	owner := label("queue", q.VHost, q.Name)
	if q.Protected {
		q.Protected, p.leftOut = false, append(p.leftOut, owner+": its protection from deletion")
	}
	kind, _ := q.Arguments[typeArgument].(string)
	if kind == quorum && (!q.Durable || q.AutoDelete) {
		kind, q.Arguments[typeArgument] = classic, classic
		p.leftOut = append(p.leftOut, owner+": the type quorum, which there must be durable and not auto-delete")
	}
	p.strip(owner, q.Arguments, func(key string) bool {
		return isOurs(strings.TrimPrefix(key, "x-")) || slices.Contains(refusedArguments[kind], key)
	})
}

func (p *porting) keepsExchange(x exchange) bool {
	if x.Type != topology.DelayedExchangeType {
		return true
	}
	p.Bindings = slices.DeleteFunc(p.Bindings, func(b binding) bool {
		return b.VHost == x.VHost && (b.Source == x.Name || b.Destination == x.Name && b.DestinationType == kindOf(true))
	})
	p.leftOut = append(p.leftOut, label("exchange", x.VHost, x.Name)+" and its bindings, since the type "+x.Type+" needs a plugin")
	return false
}
