package routing

import (
	"cmp"
	"reflect"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// User returns the user with this name, or nil.
func (t *Table) User(name string) *topology.User { return t.state.Load().users.get(name) }

// Users returns the users by name.
func (t *Table) Users() []*topology.User { return t.state.Load().sortedUsers() }

func (s *state) sortedUsers() []*topology.User {
	return sortedBy(s.users.values(), func(u *topology.User) string { return u.Name })
}

func (s *state) user(name string) (*topology.User, error) {
	if user := s.users.get(name); user != nil {
		return user, nil
	}
	return nil, errs.New(errs.NotFound, "user '%s' not found", name)
}

func (s *state) putUser(c topology.PutUser) (plan, error) {
	user := c.User
	user.Tags = append([]string(nil), user.Tags...)
	user.Password.Hash = append([]byte(nil), user.Password.Hash...)
	user.OldPassword, user.Limits, user.Created = topology.Password{}, nil, s.next()
	if old := s.users.get(user.Name); old != nil {
		user.Limits, user.Created = old.Limits, old.Created
		switch {
		case c.KeepPassword || old.Password.Equal(user.Password):
			user.Password, user.OldPassword = old.Password, old.OldPassword
		case c.Rotate && old.OldPassword.IsSet():
			return plan{}, errs.New(errs.Invalid, "user '%s' has two passwords already: retire the old one first", user.Name)
		case c.Rotate:
			user.OldPassword = old.Password
		}
	}
	return s.replaceUser(user), user.Check()
}

func (s *state) retirePassword(c topology.RetirePassword) (plan, error) {
	old, err := s.user(c.User)
	if err != nil {
		return plan{}, err
	}
	user := *old
	user.OldPassword = topology.Password{}
	return s.replaceUser(user), nil
}

func (s *state) replaceUser(user topology.User) plan {
	if reflect.DeepEqual(s.users.get(user.Name), &user) {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) {
		s.users.set(user.Name, &user)
		notice.Access = true
	}}
}

func (s *state) setUserLimit(c topology.SetUserLimit) (plan, error) {
	old, err := s.user(c.User)
	if err != nil {
		return plan{}, err
	}
	user := *old
	user.Limits, err = withLimit(user.Limits, c.Name, c.Value, topology.MaxConnections, topology.MaxChannels)
	return s.replaceUser(user), err
}

func (s *state) deleteUser(c topology.DeleteUser) plan {
	if s.users.get(c.Name) == nil {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) {
		s.removeUser(c.Name)
		notice.Access = true
	}}
}

func (s *state) removeUser(name string) {
	s.users.delete(name)
	for v := range s.vhosts.values() {
		v.rights.delete(name)
	}
}

func (s *state) createFirstAdministrator(c topology.CreateFirstAdministrator) (plan, error) {
	user := topology.User{Name: c.Name, Password: c.Password, Tags: []string{topology.AdministratorTag}, Created: s.next()}
	vhost := topology.VHost{Name: cmp.Or(c.VHost, topology.DefaultVHost)}
	if err := cmp.Or(user.Check(), vhost.Check()); err != nil || s.hadFirstAdministrator {
		return plan{}, err
	}
	return plan{do: func(notice *topology.Notice) {
		s.hadFirstAdministrator, notice.Access = true, true
		// A guest who was given another password is somebody's real account.
		if guest := s.users.get(topology.GuestName); guest != nil && guest.Password.Matches(topology.GuestName) {
			s.removeUser(guest.Name)
		}
		if s.users.get(user.Name) == nil {
			s.addAdministrator(user)
		}
		if c.VHost != "" && s.vhosts.get(c.VHost) == nil {
			_, _ = s.perform(topology.PutVHost{VHost: vhost}, notice) // It has been checked.
			s.permitEverything(user.Name, c.VHost)
		}
	}}, nil
}

// addAdministrator adds a user who may do everything in the default vhost.
func (s *state) addAdministrator(user topology.User) {
	s.users.set(user.Name, &user)
	s.permitEverything(user.Name, topology.DefaultVHost)
}

func (s *state) permitEverything(user, vhost string) {
	everything := topology.Permission{User: user, VHost: vhost, Configure: ".*", Write: ".*", Read: ".*"}
	_, _ = s.perform(topology.SetPermission{Permission: everything}, &topology.Notice{}) // The vhost may have been deleted.
}
