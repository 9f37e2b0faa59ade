package httpfront

import (
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// RabbitMQ keeps operator policies and vhost limits as parameters too. There are no others here.
const (
	operatorPolicyComponent = "operator_policy"
	limitsComponent         = "vhost-limits"
	limitsParameter         = "limits"
)

type parameterInfo struct {
	Component string    `json:"component"`
	VHost     text.Name `json:"vhost"`
	Name      text.Name `json:"name"`
	Value     any       `json:"value"` // a policy or topology.Limits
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
	case component == "shovel":
		return badRequest(shovels)
	case strings.HasPrefix(component, "federation"):
		return badRequest(federation)
	case component != operatorPolicyComponent && component != limitsComponent:
		return badRequest("component %q is not supported, expected %s or %s", component, operatorPolicyComponent, limitsComponent)
	case !r.has(auth.Administrator):
		return notAuthorised(roleRefusals[auth.Administrator])
	}
	return nil
}

func (h settingHandlers) putParameter(r *request) (answer, error) {
	if err := checkComponent(r); err != nil {
		return answer{}, err
	}
	if r.name("component") == limitsComponent {
		return h.putLimitsParameter(r)
	}
	return h.operatorPolicies.store(r, func(body *jsondoc.Object) *jsondoc.Object { return body.Object("value") })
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
	if r.name("component") == limitsComponent {
		return noContent, r.submit(replaceLimits(r.name("vhost"), nil))
	}
	return h.operatorPolicies.delete(r)
}
