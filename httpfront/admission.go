package httpfront

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// admission decides who may make a request.
type admission struct {
	table   *routing.Table
	cluster Cluster
	broker  *broker.Broker
	origins http.CrossOriginProtection
}

var (
	errNoLogin = &refusal{http.StatusUnauthorized, "not_authorized", "Not_Authorized"}
	errOthers  = notAuthorised("User not authorised to access object")
)

// anyone is the role of a route that needs no login.
const anyone auth.Role = ""

// roleRefusals are RabbitMQ's texts for a user who lacks a role.
var roleRefusals = map[auth.Role]string{
	auth.Management: "Not management user", auth.Policymaker: "Not policymaker user",
	auth.Monitoring: "Not monitor user", auth.Administrator: "Not administrator user",
}

// admit checks the login, the route's role, and that the user may see the vhost that the path names.
func (a *admission) admit(r *request, role auth.Role) (err error) {
	if role == anyone {
		return nil
	}
	r.user, err = a.logIn(r)
	switch down, isDown := errors.AsType[*auth.Unavailable](err); {
	case isDown:
		return unavailable(down.Told())
	case errors.Is(err, auth.ErrStarting):
		return unavailable(err.Error() + awaited(a.cluster.Status()))
	case err != nil:
		return errNoLogin
	case !r.has(role):
		return notAuthorised(roleRefusals[role])
	}
	switch vhost, named := r.names["vhost"]; {
	case !named:
	case !a.table.HasVHost(vhost):
		return errNotFound
	case !r.mayEnter(vhost):
		return notAuthorised("User not authorised to access virtual host")
	}
	return nil
}

func (a *admission) logIn(r *request) (*auth.Principal, error) {
	gate, from := a.broker.Gate(), auth.Origin{Address: auth.ClientOf(r.Request), Protocol: "HTTP"}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return gate.LoginToken(r.ctx, strings.TrimSpace(token), from)
	}
	name, password, present := r.BasicAuth()
	if !present {
		return nil, errNoLogin
	}
	name, password = a.splitLogin(name, password)
	return gate.Login(r.ctx, name, password, from)
}

// splitLogin finds a user whose name has a colon, at which HTTP has cut it.
func (a *admission) splitLogin(name, password string) (string, string) {
	login := name + ":" + password
	for at := min(len(login)-1, topology.MaxNameBytes); at > len(name); at-- {
		if login[at] == ':' && a.table.User(login[:at]) != nil {
			return login[:at], login[at+1:]
		}
	}
	return name, password
}

// admitNow is admit by a table that is current. A node without a lease may not know that the user
// is deleted, so it serves only its health and its own state.
func (a *admission) admitNow(r *request) error {
	leased := a.cluster.Leased()
	if err := a.admit(r, r.route.role); err != nil || leased || r.route.needsNoLease() {
		return err
	}
	ctx, cancel := context.WithTimeout(r.ctx, leaseTimeout)
	defer cancel()
	if a.cluster.AwaitLease(ctx) != nil {
		return unavailable("this node cannot reach a majority of the cluster" + awaited(a.cluster.Status()) + ", so it shows only its own state, and nothing was changed: ask another node")
	}
	return a.admit(r, r.route.role)
}

// checkOrigin refuses another site's form, to which a browser would add a login that it remembers.
// Behind a proxy the Host is not the page's. A header of the request's own making then vouches for
// it, since another site could add one only with a consent that we never give.
func (a *admission) checkOrigin(r *request) error {
	_, originHost, _ := strings.Cut(r.Header.Get("Origin"), "://")
	vouched := r.Header.Get("X-Trefoil-Console") != "" || originHost == r.Header.Get("X-Forwarded-Host") && originHost != ""
	if err := a.origins.Check(r.Request); err != nil && (!vouched || r.Header.Get("Sec-Fetch-Site") != "") {
		return &refusal{http.StatusForbidden, "forbidden", err.Error()}
	}
	return nil
}

func (r *request) actor() event.Actor {
	address, _ := netip.ParseAddrPort(r.RemoteAddr) // Every listener is TCP.
	return event.Actor{User: r.user.Name, Address: address, Protocol: "HTTP"}
}

// mandate is what the request was admitted by.
func (r *request) mandate() topology.Mandate {
	m := topology.Mandate{User: r.user.Name, Created: r.user.Created, Tags: r.route.role.Tags(), Scoped: r.user.Scoped}
	if r.has(auth.Administrator) {
		m.Tags = auth.Administrator.Tags() // The handler may have relied on that.
	} else {
		m.VHost = r.name("vhost")
	}
	return m
}

func (r *request) has(role auth.Role) bool { return r.user.Has(role) }

func (r *request) mayEnter(vhost string) bool {
	return r.has(auth.Administrator) || r.user.RightsIn(r.table, vhost).Permission() != nil
}

// mayName is mayEnter for a route that answers without a lease too.
func (r *request) mayName(vhost string) bool {
	return r.cluster.Leased() && r.mayEnter(vhost)
}

// vhostsOf returns the vhosts that a list covers: the one in the path, or all that the user may enter.
func (r *request) vhostsOf() (vhosts []*topology.VHost) {
	if name, named := r.names["vhost"]; named {
		if v := r.table.VHost(name); v != nil {
			vhosts = append(vhosts, v)
		}
		return vhosts
	}
	for _, v := range r.table.VHosts() {
		if r.mayEnter(v.Name) {
			vhosts = append(vhosts, v)
		}
	}
	return vhosts
}

// vhostsWatchedBy is vhostsOf, except that a monitoring user sees the totals of all.
func (r *request) vhostsWatchedBy() []*topology.VHost {
	if r.has(auth.Monitoring) {
		return r.table.VHosts()
	}
	return r.vhostsOf()
}

// mayActFor reports whether the request is the user's own, or comes from someone with the role.
func (r *request) mayActFor(user string, role auth.Role) bool {
	return r.user.Name == user || r.has(role)
}

// resolveEscapes lets a person leave the mark off an escaped name, unless the name exists as it is typed.
func (a *admission) resolveEscapes(r *request) {
	resolve := func(placeholder string, exists func(name string) bool) {
		if typed := r.name(placeholder); strings.Contains(typed, `\x`) && !exists(typed) && exists(text.Unescape(typed+text.Mark)) {
			r.names[placeholder] = text.Unescape(typed + text.Mark)
		}
	}
	resolve("vhost", a.table.HasVHost)
	resolve("user", func(name string) bool { return a.table.User(name) != nil })
	resolve("queue", func(name string) bool { return a.table.Queue(r.name("vhost"), name) != nil })
	resolve("exchange", func(name string) bool { return a.table.Exchange(r.name("vhost"), name) != nil })
}
