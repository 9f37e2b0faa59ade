package httpfront

import (
	"log/slog"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// policyHandlers serves the policies or the operator policies.
type policyHandlers struct {
	table    *routing.Table
	logger   *slog.Logger
	operator bool
}

func (h policyHandlers) all(r *request) (all []definitions.Policy) {
	for _, vhost := range r.vhostsOf() {
		for _, p := range h.table.Policies(vhost.Name, h.operator) {
			all = append(all, definitions.ShowPolicy(p))
		}
	}
	return all
}

func (h policyHandlers) named(r *request) *topology.Policy {
	return h.table.Policy(r.name("vhost"), r.name("name"), h.operator)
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
	reply, err := r.put(h.named(r) != nil, change)
	if err != nil {
		return answer{}, err
	}
	p := change.Policy
	for _, warning := range h.table.Warnings(p.VHost, p.Definition) {
		r.warn(warning)
		h.logger.Warn("saved a policy that will not work as asked", "vhost", p.VHost, "policy", p.Name, "warning", warning)
	}
	return reply, nil
}

func (h policyHandlers) delete(r *request) (answer, error) {
	return r.remove(h.named(r) != nil, topology.DeletePolicy{VHost: r.name("vhost"), Name: r.name("name"), Operator: h.operator})
}
