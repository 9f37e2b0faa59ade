package topology

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Mandated is a change that takes effect only if its user still has the right to it when it commits.
type Mandated struct {
	Mandate
	Change Change
}

func (Mandated) isChange() {}

// Bare returns a change without its mandate.
func Bare(change Change) Change {
	if mandated, ok := change.(Mandated); ok {
		return mandated.Change
	}
	return change
}

// Mandate is who asks for a change, and what that takes.
type Mandate struct {
	User    string
	Created ids.Version // of the user
	Tags    []string    // the user needs one of them, unless there are none
	VHost   string      // the user needs a permission in it, unless it is empty
	Needs   []Need      // in that vhost
	// Scoped means that the rights came with a login, and cannot change. User is then their Author.
	Scoped bool
}

// Need is one right to one queue or exchange.
type Need struct {
	Right      Right
	Kind, Name string
}

// Check takes the user and the rights in the vhost as they are now.
func (m *Mandate) Check(user *User, rights *Rights) error {
	switch {
	case m.Scoped:
		return nil
	case user == nil || user.Created != m.Created:
		return errs.New(errs.Forbidden, "user '%s' is deleted", m.User)
	case len(m.Tags) > 0 && !slices.ContainsFunc(m.Tags, user.HasTag):
		return errs.New(errs.Forbidden, "user '%s' has lost the tag '%s'", m.User, m.Tags[0])
	case m.VHost != "" && rights.Permission() == nil:
		return errs.New(errs.Forbidden, "access to vhost '%s' refused for user '%s'", m.VHost, m.User)
	}
	return rights.Check(m.Needs...)
}
