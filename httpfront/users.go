package httpfront

import (
	"encoding/json"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// userHandlers serves users, their permissions and limits.
type userHandlers struct {
	table *routing.Table
}

type userInfo struct {
	definitions.User
	HasOldPassword bool `json:"has_old_password,omitempty"`
}

func describeUsers(users ...*topology.User) (all []userInfo) {
	for _, u := range users {
		all = append(all, userInfo{definitions.ShowUser(u), u.OldPassword.IsSet()})
	}
	return all
}

func (h userHandlers) whoAmI(r *request) (answer, error) {
	shown := definitions.ShowUser(&topology.User{Name: r.user.Name, Tags: r.user.Tags})
	return one(r, struct {
		Name     text.Name   `json:"name"`
		Tags     []text.Name `json:"tags"`
		Internal bool        `json:"is_internal_user"`
	}{shown.Name, shown.Tags, !r.user.Scoped})
}

func (h userHandlers) listUsers(r *request) (answer, error) {
	return list(r, describeUsers(h.table.Users()...))
}

func (h userHandlers) listUsersWithoutPermissions(r *request) (answer, error) {
	permitted := map[string]bool{}
	for _, p := range h.table.Permissions() {
		permitted[p.User] = true
	}
	return list(r, describeUsers(slices.DeleteFunc(h.table.Users(), func(u *topology.User) bool { return permitted[u.Name] })...))
}

func (h userHandlers) getUser(r *request) (answer, error) {
	user := h.table.User(r.name("user"))
	if user == nil {
		return answer{}, errNotFound
	}
	return first(r, describeUsers(user))
}

// checkUser refuses a path that names a user who does not exist.
func (r *request) checkUser() error {
	if name, named := r.names["user"]; named && r.table.User(name) == nil {
		return errNotFound
	}
	return nil
}

// putUser replaces the whole user, as RabbitMQ does: a body without a password removes it.
func (h userHandlers) putUser(r *request) (answer, error) {
	old := h.table.User(r.name("user"))
	user, err := decode(r, func(o *jsondoc.Object) topology.User {
		if !slices.Contains(o.Fields(), "tags") {
			o.Require("tags")
		}
		user := definitions.ReadUser(o, r.name("user"), nil).User
		if old != nil && old.Password.Matches(o.Text("password", "")) {
			user.Password = old.Password // A tool that repeats itself must not end a rotation.
		}
		return user
	})
	if err != nil {
		return answer{}, err
	}
	return r.put(old != nil, topology.PutUser{User: user})
}

func (h userHandlers) deleteUser(r *request) (answer, error) {
	return r.remove(r.checkUser() == nil, topology.DeleteUser{Name: r.name("user")})
}

func (h userHandlers) deleteUsers(r *request) (answer, error) {
	batch, err := decode(r, func(o *jsondoc.Object) (batch topology.ChangeSet) {
		var names []text.Name
		if o.Require("users"); json.Unmarshal([]byte(o.JSON("users")), &names) != nil {
			o.Fail("users", "must be a list of names")
		}
		for _, name := range names {
			batch.Changes = append(batch.Changes, topology.DeleteUser{Name: string(name)})
		}
		return batch
	})
	if err != nil {
		return answer{}, err
	}
	return noContent, r.submit(batch)
}
