package auth

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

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

// Has reports whether the user has the role, or one that includes it.
func Has(user *topology.User, role Role) bool {
	return user.HasTag(string(role)) || slices.ContainsFunc(impliedBy[role], func(r Role) bool { return user.HasTag(string(r)) })
}

// Tags returns the tags that give the role, its own first.
func (role Role) Tags() []string {
	tags := []string{string(role)}
	for _, higher := range impliedBy[role] {
		tags = append(tags, string(higher))
	}
	return tags
}
