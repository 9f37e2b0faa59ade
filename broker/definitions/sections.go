package definitions

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

func required(e entry, field string) string {
	e.Require(field)
	return e.Name(field, "")
}

// declaredName is that of a queue or exchange. Declares and deletes drop line breaks, so they would
// take a name with one for another.
func declaredName(e entry) string {
	name := required(e, "name")
	if strings.ContainsAny(name, "\r\n") {
		e.Fail("name", "has a line break: remove it")
	}
	return name
}

func (r *dryRun) vhostOf(e entry) string {
	return cmp.Or(r.vhost, e.Name("vhost", topology.DefaultVHost))
}

func (r *dryRun) readVHost(e entry) error {
	name := required(e, "name")
	change := ReadVHost(e.Object, name, r.table.VHost(name))
	if change.VHost.DefaultQueueType == stream && r.table.Format() < format.Second {
		r.leaveOut("the default queue type stream needs every node to be upgraded")
		change.VHost.DefaultQueueType = ""
	}
	for _, field := range e.Object.Object("metadata").Unread() {
		r.leaveOut("the field %.64q is unknown", "metadata."+field)
	}
	if err := r.try(identity{kind: "vhost", name: name}, change); err != nil {
		return err
	}
	return r.readVHostLimits(name, e.Object.Object("limits"))
}

// readVHostLimits tightens a limit only at the end, since an export may hold more queues than it allows.
func (r *dryRun) readVHostLimits(vhost string, limits *jsondoc.Object) error {
	for _, name := range limits.Fields() {
		e, change := r.entry, topology.SetVHostLimit{VHost: vhost, Name: name, Value: limits.Int(name, -1)}
		set := func() error {
			r.entry = e
			return r.try(identity{"vhost limit", vhost, "", name}, change)
		}
		if old, limited := cmp.Or(r.table.VHost(vhost), &topology.VHost{}).Limits[name]; change.Value >= 0 && (!limited || change.Value < old) {
			r.lastly = append(r.lastly, set)
		} else if err := set(); err != nil {
			return err
		}
	}
	return nil
}

func (r *dryRun) readUser(e entry) error {
	name := required(e, "name")
	old, limits := r.table.User(name), e.Object.Object("limits")
	change := ReadUser(e.Object, name, old)
	if name == topology.GuestName && change.User.Password.Matches(name) && (old == nil || !old.Password.Matches(name)) {
		r.leaveOut("everybody knows the password of guest, and this cluster has shut that login out")
		r.skipped[identity{kind: "user", name: name}] = true
		return nil
	}
	err := r.try(identity{kind: "user", name: name}, change)
	for _, limit := range limits.Fields() {
		if err == nil {
			err = r.try(identity{"user limit", "", name, limit}, topology.SetUserLimit{User: name, Name: limit, Value: limits.Int(limit, -1)})
		}
	}
	return err
}

func (r *dryRun) readPermission(e entry) error {
	user, vhost := required(e, "user"), r.vhostOf(e)
	return r.grant(identity{"permission", vhost, user, ""}, ReadPermission(e.Object, user, vhost))
}

func (r *dryRun) readTopicPermission(e entry) error {
	user, vhost := required(e, "user"), r.vhostOf(e)
	change := ReadTopicPermission(e.Object, user, vhost)
	return r.grant(identity{"topic permission", vhost, user, change.Permission.Exchange}, change)
}

func (r *dryRun) grant(id identity, change topology.Change) error {
	if r.skipped[identity{kind: "user", name: id.name}] {
		r.leaveOut("its user is not imported")
		return nil
	}
	return r.try(id, change)
}

func (r *dryRun) readGlobalParameter(e entry) error {
	name := required(e, "name")
	e.Require("value")
	return r.try(identity{kind: "global parameter", name: name},
		topology.SetGlobalParameter{Parameter: topology.GlobalParameter{Name: name, Value: e.JSON("value")}})
}

func (r *dryRun) readParameter(e entry) error {
	e.Require("component", "value")
	vhost, name := r.vhostOf(e), e.Name("name", "")
	switch component := e.Word("component", ""); strings.ReplaceAll(component, "_", "-") {
	case vhostLimitsComponent:
		return r.readVHostLimits(vhost, e.Object.Object("value"))
	case "operator-policy":
		return r.tryPolicy(ReadPolicy(e.Object.Object("value"), vhost, name, true))
	case topology.ShovelComponent, topology.UpstreamComponent, topology.UpstreamSetComponent:
		return r.readLink(e, topology.Parameter{VHost: vhost, Component: strings.ReplaceAll(component, "_", "-"), Name: name, Value: e.JSON("value")})
	default:
		r.leaveOut("the component %.64q is not supported", component)
		return nil
	}
}

// readLink leaves a parameter for the end, or its link would declare queues before the document does.
func (r *dryRun) readLink(e entry, p topology.Parameter) error {
	old := r.table.Parameter(p.VHost, p.Component, p.Name)
	if old != nil && old.Value == p.Value {
		p.Author = old.Author
	}
	p.Author = e.Name("author", p.Author)
	switch _, err := link.Check(&p); {
	case errors.Is(err, link.ErrUnsupported):
		r.leaveOut("%v", err)
	case err != nil:
		return r.refuse(cmp.Or(e.Err(), err))
	case r.table.Format() < format.Second:
		r.leaveOut("shovels and federation need every node to be upgraded")
	default:
		r.lastly = append(r.lastly, func() error {
			r.entry = e
			return r.try(identity{p.Component, p.VHost, p.Name, ""}, topology.SetParameter{Parameter: p})
		})
	}
	return nil
}

func (r *dryRun) readPolicy(e entry) error {
	return r.tryPolicy(ReadPolicy(e.Object, r.vhostOf(e), required(e, "name"), false))
}

func (r *dryRun) tryPolicy(change topology.PutPolicy) error {
	p := change.Policy
	for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
		if lack := r.lackFor(key); lack != "" {
			r.leaveOut("the key %q is for %s", key, lack)
			if delete(p.Definition, key); len(p.Definition) == 0 {
				r.list(r.entry.String() + ": the policy has no other key and was left out, so one of lower priority may apply in its place")
				return nil
			}
		}
	}
	return r.try(identity{r.entry.section, p.VHost, p.Name, ""}, change)
}

// lackFor says what a policy's key would need, or nothing.
func (r *dryRun) lackFor(key string) string {
	if feature := topology.UnsupportedFeature(key); feature != "" {
		return feature + ", which Trefoil does not support"
	}
	if topology.IsStreamKey(key) && r.table.Format() < format.Second {
		return "streams, which need every node to be upgraded"
	}
	if strings.HasPrefix(key, topology.UpstreamKey) && r.table.Format() < format.Second {
		return "federation, which needs every node to be upgraded"
	}
	return ""
}

func (r *dryRun) readExchange(e entry) error {
	change := ReadExchange(e.Object, r.vhostOf(e), declaredName(e))
	switch x := change.Exchange; {
	case builtIn(x.Name) && r.table.Exchange(x.VHost, x.Name) != nil:
	case builtIn(x.Name) && r.table.HasVHost(x.VHost):
		r.skip(x.VHost, x.Name, true, "the name is reserved for a feature of RabbitMQ")
	case strings.HasPrefix(x.Type, "x-") && (!slices.Contains(routing.ExchangeTypes(), x.Type) || topology.FormatNeeded(change) > r.table.Format()):
		r.skip(x.VHost, x.Name, true, "the exchange type %.64q is not supported", x.Type)
	default:
		return r.declare(identity{kindOf(true), x.VHost, x.Name, ""}, r.table.Exchange(x.VHost, x.Name) != nil, change)
	}
	return nil
}

func (r *dryRun) readQueue(e entry) error {
	switch q := ReadQueue(e.Object, r.vhostOf(e), declaredName(e)); {
	case q.Arguments[typeArgument] == stream && r.table.Format() < format.Second:
		r.skip(q.VHost, q.Name, false, "a stream needs every node to be upgraded")
	case e.Bool("exclusive", false):
		r.skip(q.VHost, q.Name, false, "an exclusive queue belongs to a connection")
	case strings.HasPrefix(q.Name, "amq.") && !strings.HasPrefix(q.Name, "amq.gen-") &&
		(q.Name != topology.RetainedStore || q.Arguments[typeArgument] != topology.StoreType || r.table.Format() < format.Second):
		r.skip(q.VHost, q.Name, false, "the name is reserved")
	case cmp.Or(r.table.Queue(q.VHost, q.Name), &topology.Queue{}).Exclusive():
		r.skip(q.VHost, q.Name, false, "a connection has an exclusive queue of this name")
	default:
		r.readProtection(e, q)
		return r.declare(identity{kindOf(false), q.VHost, q.Name, ""}, r.table.Queue(q.VHost, q.Name) != nil, q)
	}
	return nil
}

// readProtection leaves a queue's protection as it is, unless the entry speaks of it.
func (r *dryRun) readProtection(e entry, q topology.DeclareQueue) {
	const field = "protected_from_deletion"
	switch change := (topology.ProtectQueue{VHost: q.VHost, Name: q.Name, Protected: e.Bool(field, false)}); {
	case !e.Has(field):
	case r.table.Format() < format.Second:
		r.leaveOut("its protection needs every node to be upgraded")
	default:
		r.lastly = append(r.lastly, func() error {
			r.entry = e
			return r.try(identity{}, change)
		})
	}
}

func (r *dryRun) skip(vhost, name string, isExchange bool, why string, args ...any) {
	r.skipped[identity{kindOf(isExchange), vhost, name, ""}] = true
	r.leaveOut(why, args...)
}

func (r *dryRun) wasSkipped(vhost, name string, isExchange bool) bool {
	return r.skipped[identity{kindOf(isExchange), vhost, name, ""}]
}

func (r *dryRun) readBinding(e entry) error {
	b := topology.Binding{
		VHost: r.vhostOf(e), Source: required(e, "source"), Destination: required(e, "destination"),
		Key: e.Name("routing_key", ""), Arguments: e.Table("arguments"),
	}
	b.ToExchange = r.leadsToExchange(e, b)
	e.Has("properties_key") // Listings of bindings have it, and it follows from the rest.
	switch {
	case b.Source == "" && !b.ToExchange && b.Key == b.Destination: // Every queue has this one.
	case r.wasSkipped(b.VHost, b.Source, true):
		r.leaveOut("its source is not imported")
	case r.wasSkipped(b.VHost, b.Destination, b.ToExchange):
		r.leaveOut("its destination %.255q is not imported", b.Destination)
	default:
		return r.try(identity{}, topology.Bind{Binding: b})
	}
	return nil
}

func (r *dryRun) leadsToExchange(e entry, b topology.Binding) bool {
	switch kind := e.Word("destination_type", ""); kind {
	case "queue", "q":
		return false
	case "exchange", "e":
		return true
	case "":
	default:
		e.Fail("destination_type", "is %.64q, expected queue or exchange", kind)
	}
	isQueue := r.table.Queue(b.VHost, b.Destination) != nil || r.wasSkipped(b.VHost, b.Destination, false)
	// Nobody means to bind an exchange to itself, and a queue often shares its exchange's name.
	isExchange := b.Destination != b.Source && (r.table.Exchange(b.VHost, b.Destination) != nil || r.wasSkipped(b.VHost, b.Destination, true))
	if isQueue && isExchange {
		e.Fail("destination_type", "is missing, and both a queue and an exchange are named %.255q", b.Destination)
	}
	return isExchange
}
