package topology

import (
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/pattern"
)

// RaiseFormat moves the cluster to a higher level. Every member must support it.
type RaiseFormat struct{ Level format.Level }

func (RaiseFormat) isChange() {}

// FormatNeeded is the lowest level at which every node would read a change and do the same with it.
// Whatever gives a change a new field or a new meaning belongs here.
func FormatNeeded(change Change) format.Level {
	level := format.First
	switch c := change.(type) {
	case RaiseFormat:
		level = c.Level
	case RestartQueue, SetParameter, ClearParameter, ClaimLinks, SetZone, ProtectQueue, PauseQueue, SetQueueArguments, RetirePassword:
		level = format.Second
	case SetMemberState:
		if c.UntilRestart {
			level = format.Second
		}
	case CreateFirstAdministrator:
		if c.VHost != "" {
			level = format.Second
		}
	case PutUser:
		if c.Rotate {
			level = format.Second
		}
	case SetVHostLimit:
		if c.Name == MaxBytes {
			level = format.Second
		}
	case DeclareQueue:
		if c.Arguments[queueTypeArgument] == StreamType || IsMQTTType(c.Arguments) {
			level = format.Second
		}
	case DeclareExchange:
		if c.Exchange.Type == FederationExchangeType {
			level = format.Second
		}
	case Bind:
		if b := c.Binding; b.Source == EventExchange || b.ToExchange && b.Destination == EventExchange {
			level = format.Second
		}
	case Mandated:
		level = max(format.Second, FormatNeeded(c.Change))
	case PutVHost:
		if c.VHost.Protected || c.VHost.DefaultQueueType == StreamType {
			level = format.Second
		}
	case PutPolicy:
		if level = formatOfPatterns(c.Policy.Pattern); namesOrdering(c.Policy.Definition, "") || namesStreamKey(c.Policy.Definition) || len(federationKeysOf(&c.Policy)) > 0 {
			level = format.Second
		}
	case SetPermission:
		level = formatOfPatterns(c.Permission.Configure, c.Permission.Write, c.Permission.Read)
	case SetTopicPermission:
		level = formatOfPatterns(c.Permission.expand(c.Permission.Write, ""), c.Permission.expand(c.Permission.Read, ""))
	case ChangeSet:
		for _, part := range c.Changes {
			level = max(level, FormatNeeded(part))
		}
	}
	return level
}

// FormatWanted is the level at which a change does what its author means. It is above FormatNeeded for
// arguments that a lower level would store and ignore.
func FormatWanted(change Change) format.Level {
	level := FormatNeeded(change)
	switch c := change.(type) {
	case DeclareQueue:
		if namesOrdering(c.Arguments, "x-") {
			level = max(level, format.Second)
		}
	case ChangeSet:
		for _, part := range c.Changes {
			level = max(level, FormatWanted(part))
		}
	}
	return level
}

func formatOfPatterns(texts ...string) format.Level {
	for _, text := range texts {
		if compiled, _ := pattern.Compile(text); compiled.Backtracks() { // Every level refuses an invalid one.
			return format.Second
		}
	}
	return format.First
}

// AtFormat returns the queue as it behaves at a level.
func (q *Queue) AtFormat(level format.Level) *Queue {
	raised := *q
	raised.Format = level
	var err error
	if raised.Behaviour, err = raised.DeriveBehaviour(); err != nil {
		panic(err) // A level must not refuse arguments that a lower one has stored.
	}
	return &raised
}
