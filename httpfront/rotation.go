package httpfront

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// rotatePassword gives a user a new password, and keeps the present one as the old one.
func (h userHandlers) rotatePassword(r *request) (answer, error) {
	password, err := decode(r, func(o *jsondoc.Object) string {
		password := o.Text("password", "")
		if password == "" {
			o.Fail("password", "is missing or empty")
		}
		return password
	})
	user := h.table.User(r.name("user"))
	switch {
	case err != nil || user == nil:
		return answer{}, cmp.Or[error](err, errNotFound)
	case user.Password.Matches(password):
		return noContent, nil
	}
	rotated := topology.User{Name: user.Name, Tags: user.Tags, Password: topology.HashPassword(password)}
	return noContent, r.submit(topology.PutUser{User: rotated, Rotate: true})
}

func (h userHandlers) retirePassword(r *request) (answer, error) {
	return noContent, r.submit(topology.RetirePassword{User: r.name("user")})
}

// oldPasswordUse is an open connection, or else the latest login from an address.
type oldPasswordUse struct {
	Host       string    `json:"peer_host"`
	Node       string    `json:"node"`
	At         int64     `json:"logged_in_at"`
	Connection string    `json:"connection,omitempty"`
	ClientName text.Name `json:"user_provided_name,omitempty"`
}

func (h clientHandlers) listOldPasswordUses(r *request) (answer, error) {
	if err := r.checkUser(); err != nil {
		return answer{}, err
	}
	var uses []oldPasswordUse
	nodes := namesOf(h.table)
	for _, c := range h.stats.Clients.Now() {
		if c.OldPassword && c.User == r.name("user") {
			name := c.ClientName()
			uses = append(uses, oldPasswordUse{hostOf(c.Peer), nodes.of(c.Owner.Sender.Node), c.ConnectedAt.UnixMilli(), c.Name(), text.Name(name)})
		}
	}
	for node, logins := range h.stats.OldLogins() {
		for _, login := range logins {
			use := oldPasswordUse{Host: login.From.String(), Node: nodes.of(node), At: login.At.UnixMilli()}
			listed := slices.ContainsFunc(uses, func(u oldPasswordUse) bool { return u.Host == use.Host && u.Node == use.Node && u.At >= use.At })
			if login.User == r.name("user") && !listed {
				uses = append(uses, use)
			}
		}
	}
	slices.SortFunc(uses, func(a, b oldPasswordUse) int {
		return cmp.Or(cmp.Compare(b.At, a.At), cmp.Compare(a.Connection, b.Connection))
	})
	return list(r, uses)
}
