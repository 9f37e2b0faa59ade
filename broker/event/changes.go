package event

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// Of returns the events, without their actor, that a change amounts to. It takes the table as it is before.
func Of(table *routing.Table, change topology.Change) []Event {
	one := func(kind Kind, vhost, name string, details amqp.Table) []Event {
		return []Event{{Kind: kind, VHost: vhost, Name: name, Details: details}}
	}
	switch c := change.(type) {
	case topology.ChangeSet:
		var all []Event
		for _, part := range c.Changes {
			all = append(all, Of(table, part)...)
		}
		return all
	case topology.DeclareQueue:
		return []Event{ofDeclaration(c)}
	case topology.PauseQueue:
		return one(either(c.Paused, QueuePaused, QueueResumed), c.VHost, c.Name, nil)
	case topology.ProtectQueue:
		return one(either(c.Protected, QueueProtected, QueueUnprotected), c.VHost, c.Name, nil)
	case topology.DeclareExchange:
		x := c.Exchange
		return one(ExchangeDeclared, x.VHost, x.Name, amqp.Table{
			"type": x.Type, "durable": x.Durable, "auto_delete": x.AutoDelete, "internal": x.Internal, "arguments": x.Arguments,
		})
	case topology.DeleteExchange:
		return one(ExchangeDeleted, c.VHost, c.Name, nil)
	case topology.Bind:
		return []Event{OfBinding(table, BindingCreated, c.Binding)}
	case topology.Unbind:
		return []Event{OfBinding(table, BindingDeleted, c.Binding)}
	case topology.PutVHost:
		v := c.VHost
		return one(either(table.HasVHost(v.Name), VHostChanged, VHostCreated), v.Name, v.Name, amqp.Table{"protected": v.Protected})
	case topology.DeleteVHost:
		return one(VHostDeleted, c.Name, c.Name, nil)
	case topology.SetVHostLimit:
		if v := table.VHost(c.VHost); v == nil || differs(v.Limits, c.Name, c.Value) {
			return one(either(c.Value < 0, VHostLimitCleared, VHostLimitSet), c.VHost, c.VHost, amqp.Table{c.Name: c.Value})
		}
	case topology.PutPolicy:
		p := c.Policy
		return one(PolicySet, p.VHost, p.Name, amqp.Table{
			"pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": p.Priority, "definition": p.Definition, "operator": p.Operator,
		})
	case topology.DeletePolicy:
		return one(PolicyCleared, c.VHost, c.Name, amqp.Table{"operator": c.Operator})
	case topology.SetParameter: // Its value can hold passwords.
		return one(ParameterSet, c.Parameter.VHost, c.Parameter.Name, amqp.Table{"component": c.Parameter.Component})
	case topology.ClearParameter:
		return one(ParameterCleared, c.VHost, c.Name, amqp.Table{"component": c.Component})
	case topology.SetGlobalParameter:
		return one(ParameterSet, "", c.Parameter.Name, amqp.Table{"component": "global"})
	case topology.ClearGlobalParameter:
		return one(ParameterCleared, "", c.Name, amqp.Table{"component": "global"})
	case topology.PutUser:
		return ofUser(table.User(c.User.Name), c)
	case topology.RetirePassword:
		return one(PasswordRetired, "", c.User, nil)
	case topology.DeleteUser:
		if table.User(c.Name) != nil {
			return one(UserDeleted, "", c.Name, nil)
		}
	case topology.SetUserLimit:
		if u := table.User(c.User); u == nil || differs(u.Limits, c.Name, c.Value) {
			return one(either(c.Value < 0, UserLimitCleared, UserLimitSet), "", c.User, amqp.Table{c.Name: c.Value})
		}
	case topology.SetPermission:
		p := c.Permission
		return one(PermissionSet, p.VHost, p.User, amqp.Table{"user": p.User, "configure": p.Configure, "write": p.Write, "read": p.Read})
	case topology.ClearPermission:
		return one(PermissionCleared, c.VHost, c.User, amqp.Table{"user": c.User})
	case topology.SetTopicPermission:
		p := c.Permission
		return one(TopicPermissionSet, p.VHost, p.User, amqp.Table{"user": p.User, "exchange": p.Exchange, "write": p.Write, "read": p.Read})
	case topology.ClearTopicPermissions:
		return one(TopicPermissionCleared, c.VHost, c.User, amqp.Table{"user": c.User, "exchange": c.Exchange})
	case topology.SetMemberState:
		member, _ := table.Member(c.Node)
		return one(either(c.Leaving && !member.Leaving, NodeLeaving, either(c.Draining, NodeDrained, NodeResumed)), "", member.Name, nil)
	case topology.RemoveMember:
		member, _ := table.Member(c.Node)
		return one(NodeRemoved, "", member.Name, nil)
	}
	return nil
}

func either(first bool, a, b Kind) Kind {
	if first {
		return a
	}
	return b
}

func differs(limits topology.Limits, name string, value int64) bool {
	old, set := limits[name]
	return set != (value >= 0) || set && old != value
}

func ofDeclaration(d topology.DeclareQueue) Event {
	exclusive, kind := d.Owner != topology.Owner{}, "classic"
	if named, ok := d.Arguments["x-queue-type"].(string); ok {
		kind = named
	}
	return Event{Kind: QueueDeclared, VHost: d.VHost, Name: d.Name, Routine: exclusive, Details: amqp.Table{
		"durable": d.Durable, "auto_delete": d.AutoDelete, "exclusive": exclusive, "type": kind, "arguments": d.Arguments,
	}}
}

// OfBinding describes a binding that comes or goes. Those of exclusive queues are routine.
func OfBinding(table *routing.Table, kind Kind, b topology.Binding) Event {
	e := Event{Kind: kind, VHost: b.VHost, Name: b.Destination, Details: amqp.Table{
		"source_name": b.Source, "source_kind": "exchange", "destination_name": b.Destination, "destination_kind": "exchange",
		"routing_key": b.Key, "arguments": b.Arguments,
	}}
	if !b.ToExchange {
		q := table.Queue(b.VHost, b.Destination)
		e.Details["destination_kind"], e.Routine = "queue", q != nil && q.Exclusive()
	}
	return e
}

func ofUser(old *topology.User, c topology.PutUser) (events []Event) {
	add := func(kind Kind, details amqp.Table) {
		events = append(events, Event{Kind: kind, Name: c.User.Name, Details: details})
	}
	switch {
	case old == nil:
		add(UserCreated, nil)
		old = new(topology.User)
	case !c.KeepPassword && !c.User.Password.Equal(old.Password):
		add(either(c.User.Password.IsSet(), PasswordChanged, PasswordCleared), nil)
	}
	if !slices.Equal(old.Tags, c.User.Tags) {
		tags := []any{}
		for _, tag := range c.User.Tags {
			tags = append(tags, tag)
		}
		add(TagsSet, amqp.Table{"tags": tags})
	}
	return events
}
