package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/text"
)

// Part selects from an export of a cluster, and may rename. The zero value is all but the links.
type Part struct {
	// VHost comes with the users who have rights in it. Queue comes with its bindings and their exchanges only.
	VHost, Queue string
	// A queue under another name is a copy to look at, so it gets no bindings.
	AsVHost, AsQueue string
	// Links keeps shovels and federation upstreams.
	Links bool
}

// Covers reports whether a queue is selected.
func (p Part) Covers(vhost, queue string) bool {
	return (p.VHost == "" || vhost == p.VHost) && (p.Queue == "" || queue == p.Queue)
}

// Of returns the part of an export, and how many links it has left out.
func (p Part) Of(export []byte) (part []byte, links int, err error) {
	var d document
	decoder := json.NewDecoder(bytes.NewReader(export))
	decoder.UseNumber()
	if err := decoder.Decode(&d); err != nil {
		return nil, 0, fmt.Errorf("read the definitions: %w", err)
	}
	if p.VHost != "" {
		if d.keepVHost(text.Name(p.VHost), text.Name(cmp.Or(p.AsVHost, p.VHost))); len(d.VHosts) == 0 {
			return nil, 0, fmt.Errorf("it has no vhost %q", p.VHost)
		}
	}
	if p.Queue != "" {
		if d.keepQueue(text.Name(p.Queue), text.Name(cmp.Or(p.AsQueue, p.Queue))); len(d.Queues) == 0 {
			return nil, 0, fmt.Errorf("it has no queue %q in vhost %q", p.Queue, p.VHost)
		}
	}
	all := len(d.Parameters)
	d.Parameters = slices.DeleteFunc(d.Parameters, func(e parameter) bool {
		return !p.Links && e.Component != vhostLimitsComponent && e.Component != operatorPolicyComponent
	})
	return d.encode(), all - len(d.Parameters), nil
}

// keep drops the entries in which a field has another name, and renames it in the rest.
func keep[T any](entries *[]T, field func(*T) *text.Name, name, as text.Name) {
	*entries = slices.DeleteFunc(*entries, func(e T) bool { return *field(&e) != name })
	for i := range *entries {
		*field(&(*entries)[i]) = as
	}
}

func (d *document) keepVHost(name, as text.Name) {
	keep(&d.VHosts, func(e *VHost) *text.Name { return &e.Name }, name, as)
	keep(&d.Permissions, func(e *Permission) *text.Name { return &e.VHost }, name, as)
	keep(&d.TopicPermissions, func(e *TopicPermission) *text.Name { return &e.VHost }, name, as)
	keep(&d.Parameters, func(e *parameter) *text.Name { return &e.VHost }, name, as)
	keep(&d.Policies, func(e *Policy) *text.Name { return &e.VHost }, name, as)
	keep(&d.Queues, func(e *queue) *text.Name { return &e.VHost }, name, as)
	keep(&d.Exchanges, func(e *exchange) *text.Name { return &e.VHost }, name, as)
	keep(&d.Bindings, func(e *binding) *text.Name { return &e.VHost }, name, as)
	d.GlobalParameters = nil
	d.Users = slices.DeleteFunc(d.Users, func(u User) bool {
		return !slices.ContainsFunc(d.Permissions, func(p Permission) bool { return p.User == u.Name }) &&
			!slices.ContainsFunc(d.TopicPermissions, func(p TopicPermission) bool { return p.User == u.Name })
	})
}

func (d *document) keepQueue(name, as text.Name) {
	keep(&d.Queues, func(e *queue) *text.Name { return &e.Name }, name, as)
	d.Bindings = slices.DeleteFunc(d.Bindings, func(b binding) bool {
		return b.Destination != name || b.DestinationType != kindOf(false) || as != name
	})
	d.Exchanges = slices.DeleteFunc(d.Exchanges, func(x exchange) bool {
		return !slices.ContainsFunc(d.Bindings, func(b binding) bool { return b.Source == x.Name })
	})
	// A policy would act on other queues too.
	d.Users, d.Permissions, d.TopicPermissions, d.Parameters, d.Policies = nil, nil, nil, d.Parameters[:0], d.Policies[:0]
}
