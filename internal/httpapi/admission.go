package httpapi

import (
	"context"
	"errors"
	"net/http"
	"net/netip"

	"github.com/trefoil-mq/trefoil/internal/auth"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

var (
	errNoLogin    = &refusal{http.StatusUnauthorized, "not_authorized", "Not_Authorized"}
	errNoMajority = unavailable("this node cannot reach a majority of the cluster, so nothing was changed: ask another node")
	errOthers     = notAuthorised("User not authorised to access object")
)

// anyone is the role of a route that needs no login.
const anyone auth.Role = ""

// roleRefusals are RabbitMQ's texts for a user who lacks a role.
var roleRefusals = map[auth.Role]string{
	auth.Management: "Not management user", auth.Policymaker: "Not policymaker user",
	auth.Monitoring: "Not monitor user", auth.Administrator: "Not administrator user",
}

// admit checks the login, the route's role, and that the user may see the vhost that the path names.
func (a *API) admit(r *request, role auth.Role) (err error) {
	if role == anyone {
		return nil
	}
	name, password, present := r.BasicAuth()
	if !present {
		return errNoLogin
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // Without an address it is not loopback.
	switch r.user, err = a.config.Broker.Gate().Login(r.ctx, name, password, from.Addr()); {
	case errors.Is(err, auth.ErrStarting):
		return unavailable(err.Error())
	case err != nil:
		return errNoLogin
	case !r.has(role):
		return notAuthorised(roleRefusals[role])
	}
	switch vhost, named := r.names["vhost"]; {
	case !named:
	case !a.table.HasVHost(vhost):
		return errNotFound
	case !a.mayEnter(r, vhost):
		return notAuthorised("User not authorised to access virtual host")
	}
	return nil
}

// admitWithLease admits a change anew once the table is current, since its user may have been deleted.
func (a *API) admitWithLease(r *request, role auth.Role) error {
	ctx, cancel := context.WithTimeout(r.ctx, leaseTimeout)
	defer cancel()
	if a.config.Cluster.AwaitLease(ctx) != nil {
		return errNoMajority
	}
	return a.admit(r, role)
}

func (r *request) has(role auth.Role) bool { return auth.Has(r.user, role) }

func (a *API) mayEnter(r *request, vhost string) bool {
	return r.has(auth.Administrator) || a.table.Permission(r.user.Name, vhost) != nil
}

// vhostsOf returns the vhosts that a list covers: the one in the path, or all that the user may enter.
func (a *API) vhostsOf(r *request) (vhosts []*topology.VHost) {
	if name, named := r.names["vhost"]; named {
		if v := a.table.VHost(name); v != nil {
			vhosts = append(vhosts, v)
		}
		return vhosts
	}
	for _, v := range a.table.VHosts() {
		if a.mayEnter(r, v.Name) {
			vhosts = append(vhosts, v)
		}
	}
	return vhosts
}

// vhostsWatchedBy is vhostsOf, except that a monitoring user sees the totals of all.
func (a *API) vhostsWatchedBy(r *request) []*topology.VHost {
	if r.has(auth.Monitoring) {
		return a.table.VHosts()
	}
	return a.vhostsOf(r)
}

// mayActFor reports whether the request is the user's own, or comes from someone with the role.
func (r *request) mayActFor(user string, role auth.Role) bool {
	return r.user.Name == user || r.has(role)
}
