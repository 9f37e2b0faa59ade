package definitions

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// Change is one thing that an import would do. It names no value, which could be a secret.
type Change struct {
	// Creates is false if something of the name exists, and would be replaced.
	Creates bool      `json:"creates"`
	Kind    string    `json:"kind"`
	VHost   text.Name `json:"vhost,omitempty"`
	Name    text.Name `json:"name"`
}

func (c Change) String() string {
	verb := "replace"
	if c.Creates {
		verb = "create"
	}
	return verb + " " + c.label()
}

func (c Change) label() string { return label(c.Kind, c.VHost, c.Name) }

// describeChange takes the table as it is before the import.
func describeChange(table *routing.Table, change topology.Change) Change {
	describe := func(creates bool, kind, vhost, name string) Change {
		return Change{creates, kind, text.Name(vhost), text.Name(name)}
	}
	switch c := change.(type) {
	case topology.PutVHost:
		return describe(!table.HasVHost(c.VHost.Name), "vhost", "", c.VHost.Name)
	case topology.SetVHostLimit:
		_, had := cmp.Or(table.VHost(c.VHost), new(topology.VHost)).Limits[c.Name]
		return describe(!had, "limit", c.VHost, c.Name)
	case topology.PutUser:
		return describe(table.User(c.User.Name) == nil, "user", "", c.User.Name)
	case topology.SetUserLimit:
		_, had := cmp.Or(table.User(c.User), new(topology.User)).Limits[c.Name]
		return describe(!had, "user limit", "", c.User+": "+c.Name)
	case topology.SetPermission:
		return describe(table.Permission(c.Permission.User, c.Permission.VHost) == nil, "permission", c.Permission.VHost, c.Permission.User)
	case topology.SetTopicPermission:
		p, had := c.Permission, false
		for _, old := range cmp.Or(table.Rights(p.User, p.VHost), new(topology.Rights)).TopicPermissions() {
			had = had || old.Exchange == p.Exchange
		}
		return describe(!had, "topic permission", p.VHost, p.User+": "+p.Exchange)
	case topology.SetGlobalParameter:
		return describe(table.GlobalParameter(c.Parameter.Name) == nil, "global parameter", "", c.Parameter.Name)
	case topology.SetParameter:
		p := c.Parameter
		return describe(table.Parameter(p.VHost, p.Component, p.Name) == nil, strings.ReplaceAll(p.Component, "-", " "), p.VHost, p.Name)
	case topology.PutPolicy:
		p, kind := c.Policy, "policy"
		if p.Operator {
			kind = "operator policy"
		}
		return describe(table.Policy(p.VHost, p.Name, p.Operator) == nil, kind, p.VHost, p.Name)
	case topology.DeclareExchange:
		return describe(true, "exchange", c.Exchange.VHost, c.Exchange.Name)
	case topology.DeclareQueue:
		return describe(true, "queue", c.VHost, c.Name)
	case topology.ProtectQueue:
		return describe(c.Protected, "protection of queue", c.VHost, c.Name)
	case topology.Bind:
		b := c.Binding
		return describe(true, "binding", b.VHost, fmt.Sprintf("%s -> %s, key %s", b.Source, b.Destination, b.Key))
	}
	panic(fmt.Sprintf("definitions: an import makes no %T", change))
}
