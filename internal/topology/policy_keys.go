package topology

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// policyKey is something that a policy's definition may hold.
type policyKey struct {
	check    check // nil accepts anything
	argument bool  // it stands for the queue argument of its name after "x-"
	operator bool  // an operator policy may hold it
}

var policyKeys = map[string]policyKey{
	"message-ttl":             {between(0, maxMilliseconds), true, true},
	"expires":                 {between(1, maxMilliseconds), true, true},
	"max-length":              {between(0, math.MaxInt64), true, true},
	"max-length-bytes":        {between(0, math.MaxInt64), true, true},
	"delivery-limit":          {between(math.MinInt64, math.MaxInt64), true, true},
	"overflow":                {word("drop-head", "reject-publish", "reject-publish-dlx"), true, true},
	"consumer-timeout":        {between(0, maxMilliseconds), true, false},
	"dead-letter-exchange":    {anyName, true, false},
	"dead-letter-routing-key": {anyName, true, false},
	AlternateExchangeArgument: {anyName, false, false},

	"delayed-retry-type":       {word(retryTypes...), true, true},
	"delayed-retry-min":        {between(0, maxMilliseconds), true, true},
	"delayed-retry-max":        {between(0, maxMilliseconds), true, true},
	"delayed-retry-multiplier": {between(1, math.MaxInt32), true, true},
	"message-deduplication":    {trueOrFalse, true, false},
	"cache-ttl":                {between(1, maxMilliseconds), true, false},
	"cache-size":               {between(1, maxDeduplicationSize), true, true},

	orderBy:    {selector, true, false},
	shareBy:    {selector, true, false},
	shareLimit: {shareLimits, true, true},

	maxAge:       {check: age},
	segmentBytes: {check: between(1, maxSegmentBytes)},
	filterBytes:  {check: between(16, 255)},
	clusterSize:  {check: between(1, math.MaxInt64)},

	targetSizeKey: {check: between(1, math.MaxInt64), operator: true},

	UpstreamKey:        {check: anyName},
	UpstreamSetKey:     {check: anyName},
	UpstreamPatternKey: {check: upstreamPattern},

	// These choose among ways to store and mirror a queue, of which there is one here.
	"dead-letter-strategy":   {check: word("at-most-once", "at-least-once")},
	"queue-mode":             {check: word("default", "lazy")},
	"queue-version":          {check: between(1, 2), operator: true},
	"max-in-memory-length":   {check: between(0, math.MaxInt64), operator: true},
	"max-in-memory-bytes":    {check: between(0, math.MaxInt64), operator: true},
	"queue-leader-locator":   {check: anyName},
	"queue-master-locator":   {check: anyName},
	"ha-mode":                {check: word("all", "exactly", "nodes"), operator: true},
	"ha-params":              {operator: true},
	"ha-sync-mode":           {check: word("manual", "automatic"), operator: true},
	"ha-sync-batch-size":     {check: between(1, math.MaxInt64)},
	"ha-promote-on-shutdown": {check: word("always", "when-synced")},
	"ha-promote-on-failure":  {check: word("always", "when-synced")},
}

// UnsupportedFeature returns the feature of RabbitMQ that a policy key belongs to, if Trefoil lacks it.
func UnsupportedFeature(policyKey string) string {
	if policyKey == "shards-per-node" || policyKey == "routing-key" {
		return "sharding"
	}
	return ""
}

// TakesNumber reports whether a policy key or a queue argument can only be a number.
func TakesNumber(name string) bool {
	accepts := policyKeys[name].check
	if key := strings.TrimPrefix(name, "x-"); key == shareLimit || IsStreamKey(key) {
		accepts = policyKeys[key].check
	}
	for _, argument := range queueArguments {
		if argument.name == name {
			accepts = argument.check
		}
	}
	return accepts != nil && accepts(int64(1)) == ""
}

func (p *Policy) checkDefinition() error {
	if len(p.Definition) == 0 {
		return invalid("definition is empty")
	}
	if keys := federationKeysOf(p); len(keys) > 1 {
		return invalid("definition keys %q and %q cannot stand together: keep one", keys[0], keys[1])
	}
	for _, name := range slices.Sorted(maps.Keys(p.Definition)) {
		key, known := policyKeys[name]
		switch {
		case UnsupportedFeature(name) != "":
			return invalid("definition key %q belongs to %s, which Trefoil does not support", name, UnsupportedFeature(name))
		case !known && policyKeys[strings.TrimPrefix(name, "x-")].check != nil:
			return invalid("definition key %q is not a recognised policy setting: leave out the x-", name)
		case !known:
			return invalid("definition key %q is not a recognised policy setting", name)
		case p.Operator && !key.operator:
			return invalid("definition key %q is not allowed in an operator policy", name)
		case key.check != nil:
			if expected := key.check(p.Definition[name]); expected != "" {
				return invalid("definition key %q has the value %#v, expected %s", name, p.Definition[name], expected)
			}
		}
	}
	return nil
}

// argumentsUnderPolicy returns the arguments that would give the queue the same behaviour with no
// policy. Of two numbers the stricter counts. Otherwise the argument does, except that RabbitMQ
// lets a policy change the overflow of a quorum queue.
func (q *Queue) argumentsUnderPolicy() amqp.Table {
	if len(q.Policy.Definition) == 0 {
		return q.Arguments
	}
	arguments := amqp.Table{}
	maps.Copy(arguments, q.Arguments)
	for name, value := range q.Policy.Definition {
		if !policyKeys[name].argument {
			continue
		}
		if declared, both := arguments["x-"+name]; both && (name != "overflow" || queueType(arguments) != quorum) {
			value = stricter(declared, value)
		}
		arguments["x-"+name] = value
	}
	return arguments
}

func between(least, most int64) check {
	return func(value any) string {
		switch n, ok := amqp.Integer(value); {
		case !ok:
			return "a whole number"
		case n < least:
			return fmt.Sprint("at least ", least)
		case n > most:
			return fmt.Sprint("at most ", most)
		}
		return ""
	}
}

func word(choices ...string) check {
	return func(value any) string {
		if s, _ := value.(string); !slices.Contains(choices, s) {
			return "one of " + strings.Join(choices, ", ")
		}
		return ""
	}
}

func trueOrFalse(value any) string {
	if boolean(value) != "" {
		return "true or false"
	}
	return ""
}

func anyName(value any) string {
	if shortString(value) != "" {
		return fmt.Sprintf("a string of at most %d bytes", amqp.MaxShortString)
	}
	return ""
}
