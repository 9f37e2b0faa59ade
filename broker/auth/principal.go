package auth

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Principal is who has logged in. It need not be a user of the table.
type Principal struct {
	Name string
	Tags []string
	// Created tells a user of the table from a later one of the same name.
	Created ids.Version
	// Rights, by vhost, come with a login that the table does not know. With nil the table has them.
	Rights map[string]*topology.Rights
	// Expires is when its connections end. Zero is never.
	Expires time.Time

	password topology.Password // that it logged in with, if any
}

// Of returns the principal of a user of the table.
func Of(user *topology.User) *Principal {
	return &Principal{Name: user.Name, Tags: user.Tags, Created: user.Created}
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
