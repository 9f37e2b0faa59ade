package httpfront

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// namedPermissions returns the permissions that have whatever names the path has.
func (a *API) namedPermissions(r *request) (all []definitions.Permission) {
	for _, p := range a.table.Permissions() {
		if r.covers("user", p.User) && r.covers("vhost", p.VHost) {
			all = append(all, definitions.ShowPermission(p))
		}
	}
	return all
}

func (a *API) namedTopicPermissions(r *request) (all []definitions.TopicPermission) {
	for _, p := range a.table.TopicPermissions() {
		if r.covers("user", p.User) && r.covers("vhost", p.VHost) && r.covers("exchange", p.Exchange) {
			all = append(all, definitions.ShowTopicPermission(p))
		}
	}
	return all
}

func (a *API) listPermissions(r *request) (answer, error) {
	if err := a.checkUser(r); err != nil {
		return answer{}, err
	}
	return list(r, a.namedPermissions(r))
}

func (a *API) listTopicPermissions(r *request) (answer, error) {
	if err := a.checkUser(r); err != nil {
		return answer{}, err
	}
	return list(r, a.namedTopicPermissions(r))
}

func (a *API) getPermission(r *request) (answer, error) { return first(r, a.namedPermissions(r)) }

func (a *API) getTopicPermissions(r *request) (answer, error) {
	found := a.namedTopicPermissions(r)
	if found == nil {
		return answer{}, errNotFound
	}
	return list(r, found)
}

// grantee returns the path's user and vhost. RabbitMQ answers 400 if one is missing, not 404.
func (a *API) grantee(r *request) (user, vhost string, err error) {
	user, vhost = r.name("user"), r.name("in")
	if a.table.User(user) == nil {
		err = badRequest("user '%s' not found", user)
	} else if !a.table.HasVHost(vhost) {
		err = badRequest("vhost '%s' not found", vhost)
	}
	return user, vhost, err
}

func (a *API) putPermission(r *request) (answer, error) {
	user, vhost, unknown := a.grantee(r)
	change, err := decode(r, func(o *jsondoc.Object) topology.SetPermission {
		o.Require("configure", "write", "read")
		return definitions.ReadPermission(o, user, vhost)
	})
	if err := cmp.Or(unknown, err); err != nil {
		return answer{}, err
	}
	return a.put(r, a.table.Permission(user, vhost) != nil, change)
}

func (a *API) putTopicPermission(r *request) (answer, error) {
	user, vhost, unknown := a.grantee(r)
	change, err := decode(r, func(o *jsondoc.Object) topology.SetTopicPermission {
		o.Require("write", "read")
		return definitions.ReadTopicPermission(o, user, vhost)
	})
	if err := cmp.Or(unknown, err); err != nil {
		return answer{}, err
	}
	existed := slices.ContainsFunc(a.namedTopicPermissions(r), func(old definitions.TopicPermission) bool { return string(old.VHost) == vhost })
	return a.put(r, existed, change)
}

func (a *API) deletePermission(r *request) (answer, error) {
	user, vhost := r.name("user"), r.name("vhost")
	return a.remove(r, a.table.Permission(user, vhost) != nil, topology.ClearPermission{User: user, VHost: vhost})
}

func (a *API) deleteTopicPermissions(r *request) (answer, error) {
	exchange, named := r.names["exchange"]
	return a.remove(r, a.namedTopicPermissions(r) != nil,
		topology.ClearTopicPermissions{User: r.name("user"), VHost: r.name("vhost"), Exchange: exchange, All: !named})
}
