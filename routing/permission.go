package routing

import (
	"github.com/trefoil-mq/trefoil/internal/topology"
)

var noRights = new(topology.Rights)

// Rights returns what a user may do in a vhost, which is nothing if either is unknown.
// The pointer stays the same for as long as the rights do.
func (t *Table) Rights(user, vhost string) *topology.Rights {
	return t.state.Load().vhosts.get(vhost).rightsOf(user)
}

func (v *vhost) rightsOf(user string) *topology.Rights {
	if v != nil {
		if rights := v.rights.get(user); rights != nil {
			return rights
		}
	}
	return noRights
}

// Permission returns a user's permission in a vhost, or nil.
func (t *Table) Permission(user, vhost string) *topology.Permission {
	return t.Rights(user, vhost).Permission()
}

// Permissions returns every permission, by vhost and user.
func (t *Table) Permissions() []topology.Permission {
	permissions, _ := t.state.Load().permissions()
	return permissions
}

// TopicPermissions returns every topic permission, by vhost, user and exchange.
func (t *Table) TopicPermissions() []topology.TopicPermission {
	_, topics := t.state.Load().permissions()
	return topics
}

func (s *state) permissions() (permissions []topology.Permission, topics []topology.TopicPermission) {
	for _, v := range s.sortedVHosts() {
		for _, user := range sortedBy(v.rights.keys(), func(user string) string { return user }) {
			rights := v.rightsOf(user)
			if permission := rights.Permission(); permission != nil {
				permissions = append(permissions, *permission)
			}
			topics = append(topics, rights.TopicPermissions()...)
		}
	}
	return permissions, topics
}

func (s *state) setPermission(c topology.SetPermission) (plan, error) {
	p := c.Permission
	return s.grant(p.User, p.VHost, func(old *topology.Rights) (*topology.Rights, error) { return old.With(p) })
}

func (s *state) setTopicPermission(c topology.SetTopicPermission) (plan, error) {
	p := c.Permission
	return s.grant(p.User, p.VHost, func(old *topology.Rights) (*topology.Rights, error) { return old.WithTopic(p) })
}

func (s *state) grant(user, vhost string, alter func(*topology.Rights) (*topology.Rights, error)) (plan, error) {
	v, err := s.vhost(vhost)
	if err != nil {
		return plan{}, err
	}
	if _, err := s.user(user); err != nil {
		return plan{}, err
	}
	rights, err := alter(v.rightsOf(user))
	if err != nil {
		return plan{}, err
	}
	return v.replaceRights(user, rights), nil
}

func (s *state) clearPermission(c topology.ClearPermission) plan {
	v := s.vhosts.get(c.VHost)
	return v.replaceRights(c.User, v.rightsOf(c.User).WithoutPermission())
}

func (s *state) clearTopicPermissions(c topology.ClearTopicPermissions) plan {
	v := s.vhosts.get(c.VHost)
	return v.replaceRights(c.User, v.rightsOf(c.User).WithoutTopics(c))
}

func (v *vhost) replaceRights(user string, rights *topology.Rights) plan {
	if v.rightsOf(user).Equal(rights) {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) {
		if rights.Equal(noRights) {
			v.rights.delete(user)
		} else {
			v.rights.set(user, rights)
		}
		notice.Access = true
	}}
}
