package auth

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/scope"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// Principal is who has logged in. It need not be a user of the table.
type Principal struct {
	Name string
	Tags []string
	// Created tells a user of the table from a later one of the same name.
	Created ids.Version
	// Scoped is set for a login that the table does not know. Its rights are then Grants.
	Scoped bool
	Grants []scope.Grant
	// Expires is when its connections end. Zero is never.
	Expires time.Time

	password topology.Password // that it logged in with, if any
}

// Of returns the principal of a user of the table.
func Of(user *topology.User) *Principal {
	return &Principal{Name: user.Name, Tags: user.Tags, Created: user.Created}
}

// Vouched returns the principal of a login from outside the table.
func Vouched(i Identity) *Principal {
	return &Principal{Name: i.Name, Tags: i.Scopes.Tags, Scoped: true, Grants: i.Scopes.Grants, Expires: i.Expires}
}

// RightsIn never returns nil.
func (p *Principal) RightsIn(table *routing.Table, vhost string) *topology.Rights {
	if p.Scoped {
		return topology.RightsByScopes(p.Name, vhost, p.Grants)
	}
	return table.Rights(p.Name, vhost)
}

// Role is what a user's tag allows. Its value is the tag.
type Role string

// The roles that RabbitMQ knows. Any other tag is kept and means nothing.
const (
	Management    Role = "management"
	Policymaker   Role = "policymaker"
	Monitoring    Role = "monitoring"
	Administrator Role = topology.AdministratorTag
	// Impersonator may publish under another's user-id. Not even an administrator has it implicitly.
	Impersonator Role = "impersonator"
)

var impliedBy = map[Role][]Role{
	Management:  {Policymaker, Monitoring, Administrator},
	Policymaker: {Administrator},
	Monitoring:  {Administrator},
}

// Has reports whether the principal has the role, or one that includes it.
func (p *Principal) Has(role Role) bool {
	return slices.ContainsFunc(p.Tags, func(tag string) bool { return Role(tag) == role || slices.Contains(impliedBy[role], Role(tag)) })
}

// Tags returns the tags that give the role, its own first.
func (role Role) Tags() []string {
	tags := []string{string(role)}
	for _, higher := range impliedBy[role] {
		tags = append(tags, string(higher))
	}
	return tags
}
