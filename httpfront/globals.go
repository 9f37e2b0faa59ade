package httpfront

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// clusterIDParameter is where RabbitMQ's tools look for the cluster's id. It cannot be changed.
const clusterIDParameter = "internal_cluster_id"

type clusterName struct {
	Name text.Name `json:"name"`
}

func jsonString(value string) json.RawMessage {
	encoded, _ := json.Marshal(value) // A string always encodes.
	return encoded
}

func (h settingHandlers) namedGlobalParameters(r *request) (all []definitions.GlobalParameter) {
	for _, p := range h.table.GlobalParameters() {
		if p.Name != clusterIDParameter {
			all = append(all, definitions.ShowGlobalParameter(p))
		}
	}
	all = append(all, definitions.GlobalParameter{Name: clusterIDParameter, Value: jsonString(h.cluster.Status().Cluster)})
	return slices.DeleteFunc(all, func(p definitions.GlobalParameter) bool { return !r.covers("name", string(p.Name)) })
}

func (h settingHandlers) listGlobalParameters(r *request) (answer, error) {
	return list(r, h.namedGlobalParameters(r))
}

func (h settingHandlers) getGlobalParameter(r *request) (answer, error) {
	return first(r, h.namedGlobalParameters(r))
}

// checkChangeable keeps the cluster's name for administrators, as its own route does.
func checkChangeable(r *request) error {
	switch name := r.name("name"); {
	case name == clusterIDParameter:
		return badRequest("%s cannot be changed", name)
	case name == topology.ClusterNameParameter && !r.has(auth.Administrator):
		return notAuthorised(roleRefusals[auth.Administrator])
	}
	return nil
}

func (h settingHandlers) putGlobalParameter(r *request) (answer, error) {
	p, err := decode(r, func(o *jsondoc.Object) topology.GlobalParameter {
		o.Require("value")
		return topology.GlobalParameter{Name: r.name("name"), Value: o.JSON("value")}
	})
	if err := cmp.Or(checkChangeable(r), err); err != nil {
		return answer{}, err
	}
	return r.put(h.table.GlobalParameter(p.Name) != nil, topology.SetGlobalParameter{Parameter: p})
}

func (h settingHandlers) deleteGlobalParameter(r *request) (answer, error) {
	if err := checkChangeable(r); err != nil {
		return answer{}, err
	}
	return r.remove(h.table.GlobalParameter(r.name("name")) != nil, topology.ClearGlobalParameter{Name: r.name("name")})
}

func (h settingHandlers) getClusterName(r *request) (answer, error) {
	return one(r, clusterName{text.Name(h.table.ClusterName())})
}

func (h settingHandlers) putClusterName(r *request) (answer, error) {
	name, err := decode(r, func(o *jsondoc.Object) string {
		o.Require("name")
		return o.Text("name", "")
	})
	if err != nil {
		return answer{}, err
	}
	p := topology.GlobalParameter{Name: topology.ClusterNameParameter, Value: string(jsonString(name))}
	return noContent, r.submit(topology.SetGlobalParameter{Parameter: p})
}
