package httpfront

import (
	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// policyHandlers serves the policies or the operator policies.
type policyHandlers struct {
	api      *API
	operator bool
}

func (h policyHandlers) all(r *request) (all []definitions.Policy) {
	for _, vhost := range h.api.vhostsOf(r) {
		for _, p := range h.api.table.Policies(vhost.Name, h.operator) {
			all = append(all, definitions.ShowPolicy(p))
		}
	}
	return all
}

func (h policyHandlers) named(r *request) *topology.Policy {
	return h.api.table.Policy(r.name("vhost"), r.name("name"), h.operator)
}

func (h policyHandlers) list(r *request) (answer, error) { return list(r, h.all(r)) }

func (h policyHandlers) get(r *request) (answer, error) {
	p := h.named(r)
	if p == nil {
		return answer{}, errNotFound
	}
	return one(r, definitions.ShowPolicy(*p))
}

func (h policyHandlers) put(r *request) (answer, error) {
	return h.store(r, func(body *jsondoc.Object) *jsondoc.Object { return body })
}

// store reads the policy from the part of the body that find returns.
func (h policyHandlers) store(r *request, find func(*jsondoc.Object) *jsondoc.Object) (answer, error) {
	change, err := decode(r, func(o *jsondoc.Object) topology.PutPolicy {
		return definitions.ReadPolicy(find(o), r.name("vhost"), r.name("name"), h.operator)
	})
	if err != nil {
		return answer{}, err
	}
	reply, err := h.api.put(r, h.named(r) != nil, change)
	if err != nil {
		return answer{}, err
	}
	p := change.Policy
	for _, warning := range h.api.table.Warnings(p.VHost, p.Definition) {
		r.warn(warning)
		h.api.config.Logger.Warn("saved a policy that will not work as asked", "vhost", p.VHost, "policy", p.Name, "warning", warning)
	}
	return reply, nil
}

func (h policyHandlers) delete(r *request) (answer, error) {
	return h.api.remove(r, h.named(r) != nil, topology.DeletePolicy{VHost: r.name("vhost"), Name: r.name("name"), Operator: h.operator})
}
