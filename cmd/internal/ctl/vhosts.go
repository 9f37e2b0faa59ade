package ctl

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

func (r *run) listVHosts() error {
	r.banner("Listing vhosts ...")
	return r.show(table{shown: "name", fields: "tracing description tags default_queue_type protected_from_deletion"}, r.args, r.all("vhosts"))
}

func (r *run) describeVHost() error {
	fields := object{}
	for name, value := range map[string]*string{"description": r.Description, "tags": r.Tags, "default_queue_type": r.DefaultQueueType} {
		if value != nil {
			fields[name] = *value
		}
	}
	return r.put(fields, "vhosts", r.args[0])
}

func (r *run) addVHost() error {
	r.banner(`Adding vhost "%s" ...`, r.args[0])
	_, err := r.list("vhosts", r.args[0], "permissions")
	if statusOf(err) == http.StatusNotFound {
		err = r.describeVHost()
	}
	return r.succeed(err)
}

func (r *run) updateVHost() error {
	r.banner(`Updating metadata of vhost "%s" ...`, r.args[0])
	if _, err := r.list("vhosts", r.args[0], "permissions"); err != nil {
		return orMissing(err, noVHost(r.args[0]))
	}
	return r.succeed(r.describeVHost())
}

func (r *run) deleteVHost() error {
	r.banner(`Deleting vhost "%s" ...`, r.args[0])
	if err := r.allow("Deleting", r.args[0]); err != nil {
		return err
	}
	return r.succeed(orMissing(r.delete("vhosts", r.args[0]), noVHost(r.args[0])))
}

// traceOff finds it off, since nothing turns it on.
func (r *run) traceOff() error {
	r.banner(`Stopping tracing for vhost "%s" ...`, r.Vhost)
	_, err := r.ofVHost("vhosts", r.Vhost, "permissions")()
	return r.succeed(err, "Trace disabled for vhost "+r.Vhost)
}

func (r *run) listVHostLimits() error {
	if r.Global {
		r.banner("Listing limits for all vhosts ...")
		return r.show(table{shown: "vhost limits", special: map[string]column{"limits": asJSON("value")}}, nil, r.all("vhost-limits"))
	}
	r.banner(`Listing limits for vhost "%s" ...`, r.Vhost)
	return r.showLimits("", r.ofVHost("vhost-limits", r.Vhost))
}

func (r *run) listUserLimits() error {
	if r.Global {
		r.banner("Listing limits for all users ...")
		return r.show(table{shown: "user limits", special: map[string]column{"limits": asJSON("value")}}, nil, r.all("user-limits"))
	}
	user := cmp.Or(r.User, topology.GuestName)
	r.banner(`Listing limits for user "%s" ...`, user)
	if _, err := r.user(user); err != nil {
		return err
	}
	return r.showLimits("{}", r.all("user-limits", user))
}

func (r *run) showLimits(none string, fetch func() ([]object, error)) error {
	limits, err := fetch()
	if err != nil {
		return err
	}
	if len(limits) > 0 {
		none = encode(limits[0]["value"])
	}
	_, err = fmt.Fprintln(r.Out, none)
	return err
}

// setLimits sets those of a JSON object, after which it clears the others that are named.
func (r *run) setLimits(collection, owner, definition string, cleared ...string) error {
	limits, err := parse[object](definition)
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		err = cmp.Or(err, r.put(object{"value": limits[name]}, collection, owner, name))
	}
	for _, name := range cleared {
		if _, set := limits[name]; !set && err == nil {
			err = r.delete(collection, owner, name)
		}
	}
	return r.succeed(err)
}

func (r *run) setVHostLimits() error {
	r.banner(`Setting vhost limits to "%s" for vhost "%s" ...`, r.args[0], r.Vhost)
	// A script written for RabbitMQ knows nothing of max-bytes, and so does not mean to lift it.
	return orMissing(r.setLimits("vhost-limits", r.Vhost, r.args[0], topology.MaxConnections, topology.MaxQueues), noVHost(r.Vhost))
}

func (r *run) clearVHostLimits() error {
	r.banner(`Clearing vhost "%s" limits ...`, r.Vhost)
	limits, err := r.ofVHost("vhost-limits", r.Vhost)()
	if err != nil || len(limits) == 0 {
		return r.succeed(err)
	}
	present, _ := limits[0]["value"].(map[string]any)
	return r.setLimits("vhost-limits", r.Vhost, "{}", slices.Collect(maps.Keys(present))...)
}

func (r *run) setUserLimits() error {
	r.banner(`Setting user limits to "%s" for user "%s" ...`, r.args[1], r.args[0])
	return r.setLimits("user-limits", r.args[0], r.args[1])
}

func (r *run) clearUserLimits() error {
	if r.args[1] == "all" {
		r.banner(`Clearing all limits for user "%s" ...`, r.args[0])
		return r.setLimits("user-limits", r.args[0], "{}", topology.MaxConnections, topology.MaxChannels)
	}
	r.banner(`Clearing "%s" limit for user "%s" ...`, r.args[1], r.args[0])
	return r.setLimits("user-limits", r.args[0], "{}", r.args[1])
}
