package httpfront

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// namedPermissions returns the permissions that have whatever names the path has.
func (h userHandlers) namedPermissions(r *request) (all []definitions.Permission) {
	for _, p := range h.table.Permissions() {
		if r.covers("user", p.User) && r.covers("vhost", p.VHost) {
			all = append(all, definitions.ShowPermission(p))
		}
	}
	return all
}

func (h userHandlers) namedTopicPermissions(r *request) (all []definitions.TopicPermission) {
	for _, p := range h.table.TopicPermissions() {
		if r.covers("user", p.User) && r.covers("vhost", p.VHost) && r.covers("exchange", p.Exchange) {
			all = append(all, definitions.ShowTopicPermission(p))
		}
	}
	return all
}

func (h userHandlers) listPermissions(r *request) (answer, error) {
	if err := r.checkUser(); err != nil {
		return answer{}, err
	}
	return list(r, h.namedPermissions(r))
}

func (h userHandlers) listTopicPermissions(r *request) (answer, error) {
	if err := r.checkUser(); err != nil {
		return answer{}, err
	}
	return list(r, h.namedTopicPermissions(r))
}

func (h userHandlers) getPermission(r *request) (answer, error) {
	return first(r, h.namedPermissions(r))
}

func (h userHandlers) getTopicPermissions(r *request) (answer, error) {
	found := h.namedTopicPermissions(r)
	if found == nil {
		return answer{}, errNotFound
	}
	return list(r, found)
}

// grantee returns the path's user and vhost. RabbitMQ answers 400 if one is missing, not 404.
func (h userHandlers) grantee(r *request) (user, vhost string, err error) {
	user, vhost = r.name("user"), r.name("in")
	if h.table.User(user) == nil {
		err = badRequest("user '%s' not found", user)
	} else if !h.table.HasVHost(vhost) {
		err = badRequest("vhost '%s' not found", vhost)
	}
	return user, vhost, err
}

func (h userHandlers) putPermission(r *request) (answer, error) {
	user, vhost, unknown := h.grantee(r)
	change, err := decode(r, func(o *jsondoc.Object) topology.SetPermission {
		o.Require("configure", "write", "read")
		return definitions.ReadPermission(o, user, vhost)
	})
	if err := cmp.Or(unknown, err); err != nil {
		return answer{}, err
	}
	return r.put(h.table.Permission(user, vhost) != nil, change)
}

func (h userHandlers) putTopicPermission(r *request) (answer, error) {
	user, vhost, unknown := h.grantee(r)
	change, err := decode(r, func(o *jsondoc.Object) topology.SetTopicPermission {
		o.Require("write", "read")
		return definitions.ReadTopicPermission(o, user, vhost)
	})
	if err := cmp.Or(unknown, err); err != nil {
		return answer{}, err
	}
	existed := slices.ContainsFunc(h.namedTopicPermissions(r), func(old definitions.TopicPermission) bool { return string(old.VHost) == vhost })
	return r.put(existed, change)
}

func (h userHandlers) deletePermission(r *request) (answer, error) {
	user, vhost := r.name("user"), r.name("vhost")
	return r.remove(h.table.Permission(user, vhost) != nil, topology.ClearPermission{User: user, VHost: vhost})
}

func (h userHandlers) deleteTopicPermissions(r *request) (answer, error) {
	exchange, named := r.names["exchange"]
	return r.remove(h.namedTopicPermissions(r) != nil,
		topology.ClearTopicPermissions{User: r.name("user"), VHost: r.name("vhost"), Exchange: exchange, All: !named})
}
