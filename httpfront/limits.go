package httpfront

import (
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// limitsInfo is the limits of a vhost or of a user.
type limitsInfo struct {
	VHost text.Name       `json:"vhost,omitempty"`
	User  text.Name       `json:"user,omitempty"`
	Value topology.Limits `json:"value"`
}

// noLimit removes a limit.
const noLimit = -1

func (h userHandlers) listVHostLimits(r *request) (answer, error) {
	var all []limitsInfo
	for _, v := range r.vhostsOf() {
		if len(v.Limits) > 0 {
			all = append(all, limitsInfo{VHost: text.Name(v.Name), Value: v.Limits})
		}
	}
	return list(r, all)
}

func (h userHandlers) listUserLimits(r *request) (answer, error) {
	if name, named := r.names["user"]; named && !r.mayActFor(name, auth.Monitoring) {
		return answer{}, errOthers
	}
	if err := r.checkUser(); err != nil {
		return answer{}, err
	}
	var all []limitsInfo
	for _, u := range h.table.Users() {
		if len(u.Limits) > 0 && r.covers("user", u.Name) && r.mayActFor(u.Name, auth.Monitoring) {
			all = append(all, limitsInfo{User: text.Name(u.Name), Value: u.Limits})
		}
	}
	return list(r, all)
}

func (h userHandlers) setLimit(r *request) (answer, error) {
	value, err := decode(r, func(o *jsondoc.Object) int64 {
		o.Require("value")
		return o.Int("value", 0)
	})
	if err != nil {
		return answer{}, err
	}
	return noContent, r.submit(limitChange(r, value))
}

func (h userHandlers) clearLimit(r *request) (answer, error) {
	return noContent, r.submit(limitChange(r, noLimit))
}

func limitChange(r *request, value int64) topology.Change {
	if user, named := r.names["user"]; named {
		return topology.SetUserLimit{User: user, Name: r.name("limit"), Value: value}
	}
	return topology.SetVHostLimit{VHost: r.name("vhost"), Name: r.name("limit"), Value: value}
}
