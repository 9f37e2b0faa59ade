package httpfront

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// RabbitMQ keeps operator policies and vhost limits as parameters too.
const (
	operatorPolicyComponent = "operator_policy"
	limitsComponent         = "vhost-limits"
	limitsParameter         = "limits"
)

type parameterInfo struct {
	Component string    `json:"component"`
	VHost     text.Name `json:"vhost"`
	Name      text.Name `json:"name"`
	Value     any       `json:"value"` // a policy, topology.Limits, or a link's JSON
}

// namedParameters returns the parameters that have whatever names the path has.
func (h settingHandlers) namedParameters(r *request) (all []parameterInfo) {
	for _, p := range h.operatorPolicies.all(r) {
		value := p
		value.VHost, value.Name = "", ""
		all = append(all, parameterInfo{operatorPolicyComponent, p.VHost, p.Name, value})
	}
	for _, v := range r.vhostsOf() {
		if len(v.Limits) > 0 {
			all = append(all, parameterInfo{limitsComponent, text.Name(v.Name), limitsParameter, v.Limits})
		}
		for _, p := range h.table.Parameters(v.Name) {
			all = append(all, parameterInfo{p.Component, text.Name(p.VHost), text.Name(p.Name), json.RawMessage(p.Value)})
		}
	}
	return slices.DeleteFunc(all, func(p parameterInfo) bool {
		return !r.covers("component", p.Component) || !r.covers("name", string(p.Name))
	})
}

func (h settingHandlers) listParameters(r *request) (answer, error) {
	return list(r, h.namedParameters(r))
}

func (h settingHandlers) getParameter(r *request) (answer, error) {
	return first(r, h.namedParameters(r))
}

// checkComponent keeps a policymaker from lifting, as a parameter, what an administrator has imposed.
func checkComponent(r *request) error {
	switch component := r.name("component"); {
	case definesLink(r):
	case component != operatorPolicyComponent && component != limitsComponent:
		return badRequest("component %q is not supported, expected one of %s, %s, %s",
			component, strings.Join(topology.LinkComponents, ", "), operatorPolicyComponent, limitsComponent)
	case !r.has(auth.Administrator):
		return notAuthorised(roleRefusals[auth.Administrator])
	}
	return nil
}

func (h settingHandlers) putParameter(r *request) (answer, error) {
	if err := checkComponent(r); err != nil {
		return answer{}, err
	}
	if definesLink(r) {
		return h.putLinkParameter(r)
	}
	if r.name("component") == limitsComponent {
		return h.putLimitsParameter(r)
	}
	return h.operatorPolicies.store(r, func(body *jsondoc.Object) *jsondoc.Object { return body.Object("value") })
}

func definesLink(r *request) bool {
	return slices.Contains(topology.LinkComponents, r.name("component"))
}

func (h settingHandlers) putLinkParameter(r *request) (answer, error) {
	p, err := decode(r, func(o *jsondoc.Object) topology.Parameter {
		o.Require("value")
		return topology.Parameter{VHost: r.name("vhost"), Component: r.name("component"), Name: r.name("name"), Value: o.JSON("value"), Author: r.user.Name}
	})
	if err = cmp.Or(err, p.Check()); err != nil {
		return answer{}, err
	}
	if r.user.Scoped && !r.has(auth.Administrator) {
		return answer{}, notAuthorised("a link outlives a company login and its rights, so it takes the tag administrator, or one of the cluster's own users")
	}
	if r.user.Scoped {
		p.Author = ""
	}
	endpoints, err := link.Check(&p)
	if err != nil {
		return answer{}, badRequest("%v", err)
	}
	for _, e := range endpoints {
		switch {
		case e.Local() && p.Author != "" && h.table.Permission(p.Author, e.VHost) == nil:
			return answer{}, badRequest("%s names the vhost '%s' of this cluster, in which user '%s' has no permission", e.Key, e.VHost, p.Author)
		case e.TLS != nil && e.TLS.Key != "" && !r.has(auth.Administrator):
			return answer{}, badRequest("%s names a certificate's key on the nodes, which only an administrator may use", e.Key)
		}
	}
	return r.put(h.table.Parameter(p.VHost, p.Component, p.Name) != nil, topology.SetParameter{Parameter: p})
}

func (h settingHandlers) putLimitsParameter(r *request) (answer, error) {
	if r.name("name") != limitsParameter {
		return answer{}, badRequest("a vhost's limits are the parameter %q", limitsParameter)
	}
	limits, err := decode(r, func(o *jsondoc.Object) topology.Limits {
		o.Require("value")
		limits, value := topology.Limits{}, o.Object("value")
		for _, name := range value.Fields() {
			limits[name] = value.Int(name, noLimit)
		}
		return limits
	})
	if err != nil {
		return answer{}, err
	}
	return r.put(len(h.namedParameters(r)) > 0, replaceLimits(r.name("vhost"), limits))
}

func replaceLimits(vhost string, limits topology.Limits) (batch topology.ChangeSet) {
	for _, name := range []string{topology.MaxConnections, topology.MaxQueues} {
		batch.Changes = append(batch.Changes, topology.SetVHostLimit{VHost: vhost, Name: name, Value: noLimit})
	}
	for name, value := range limits {
		batch.Changes = append(batch.Changes, topology.SetVHostLimit{VHost: vhost, Name: name, Value: value})
	}
	return batch
}

func (h settingHandlers) deleteParameter(r *request) (answer, error) {
	if len(h.namedParameters(r)) == 0 {
		return answer{}, errNotFound
	}
	if err := checkComponent(r); err != nil {
		return answer{}, err
	}
	if definesLink(r) {
		return noContent, r.submit(topology.ClearParameter{VHost: r.name("vhost"), Component: r.name("component"), Name: r.name("name")})
	}
	if r.name("component") == limitsComponent {
		return noContent, r.submit(replaceLimits(r.name("vhost"), nil))
	}
	return h.operatorPolicies.delete(r)
}
