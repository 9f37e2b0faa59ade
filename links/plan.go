package links

import (
	"cmp"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/pattern"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// spec is a link that the table asks for.
type spec struct {
	id          ids.Link
	kind        link.Kind
	vhost, name string
	// parameter is the shovel or the upstream. Its author answers for the link.
	parameter *topology.Parameter
	revision  revision

	// For federation.
	upstream     *link.Upstream
	upstreamName string // of the exchange or queue there
	policy       string
}

// revision differs whenever a running link must start afresh.
type revision struct {
	version           ids.Version
	override, cluster string
}

// feed is an upstream as a policy reaches it.
type feed struct {
	parameter *topology.Parameter
	upstream  *link.Upstream
	override  string // what its set changes
}

// plan returns every link that there should be.
func plan(table *routing.Table, cluster string) map[ids.Link]*spec {
	specs := map[ids.Link]*spec{}
	add := func(s *spec) {
		var upstream string
		if s.upstream != nil {
			upstream = s.upstream.Name
		}
		s.id = ids.Link(xxhash.Sum64(fmt.Appendf(nil, "%q", []string{string(s.kind), s.vhost, s.name, upstream, s.upstreamName})))
		specs[s.id] = s
	}
	for _, vhost := range table.VHosts() {
		f := federation{table: table, vhost: vhost.Name, cluster: cluster, feeds: map[string][]feed{}}
		for _, p := range table.Parameters(vhost.Name) {
			switch p.Component {
			case topology.ShovelComponent:
				add(&spec{kind: link.OfShovel, vhost: p.VHost, name: p.Name, parameter: p, revision: revision{version: p.Version}})
			case topology.UpstreamComponent:
				f.upstreams = append(f.upstreams, p)
			}
		}
		if len(f.upstreams) > 0 {
			f.plan(add)
		}
	}
	return specs
}

// federation plans the links of one vhost.
type federation struct {
	table          *routing.Table
	vhost, cluster string
	upstreams      []*topology.Parameter
	feeds          map[string][]feed // by policy
}

func (f *federation) plan(add func(*spec)) {
	federate := func(kind link.Kind, name string, policy topology.AppliedPolicy) {
		for _, from := range f.feedsOf(policy) {
			there := map[link.Kind]string{link.OfExchange: from.upstream.Exchange, link.OfQueue: from.upstream.Queue}[kind]
			add(&spec{
				kind: kind, vhost: f.vhost, name: name, parameter: from.parameter, revision: revision{from.parameter.Version, from.override, f.cluster},
				upstream: from.upstream, upstreamName: cmp.Or(there, name), policy: policy.Name,
			})
		}
	}
	for _, x := range f.table.Exchanges(f.vhost) {
		if !x.Internal {
			federate(link.OfExchange, x.Name, f.table.ExchangePolicy(f.vhost, x.Name))
		}
	}
	for _, q := range f.table.QueuesIn(f.vhost) {
		if !q.Exclusive() && q.Arguments[purposeArgument] == nil { // The second collects for another's link.
			federate(link.OfQueue, q.Name, q.Policy)
		}
	}
}

func (f *federation) feedsOf(policy topology.AppliedPolicy) []feed {
	feeds, known := f.feeds[policy.Name]
	if known {
		return feeds
	}
	// A value was checked when it was set, so none fails to be read.
	add := func(p *topology.Parameter, member *link.SetMember) {
		if upstream, err := link.ReadUpstream(p, member); err == nil {
			feeds = append(feeds, feed{p, &upstream, string(cmp.Or(member, new(link.SetMember)).Settings)})
		}
	}
	name, _ := policy.Definition[topology.UpstreamKey].(string)
	set, _ := policy.Definition[topology.UpstreamSetKey].(string)
	var names pattern.Pattern
	if text, ok := policy.Definition[topology.UpstreamPatternKey].(string); ok {
		names, _ = pattern.Compile(text)
	}
	for _, p := range f.upstreams {
		if p.Name == name || set == topology.AllUpstreams || names.Match(p.Name) {
			add(p, nil)
		}
	}
	if p := f.table.Parameter(f.vhost, topology.UpstreamSetComponent, set); p != nil {
		members, _ := link.ReadUpstreamSet(p)
		for _, member := range members {
			if upstream := f.table.Parameter(f.vhost, topology.UpstreamComponent, member.Upstream); upstream != nil {
				add(upstream, &member)
			}
		}
	}
	f.feeds[policy.Name] = feeds
	return feeds
}

// status is that of a link which has yet to start.
func (s *spec) status() link.Status {
	status := link.Status{ID: s.id, Kind: s.kind, VHost: s.vhost, Name: s.name, State: link.Starting}
	if u := s.upstream; u != nil {
		status.Upstream, status.Source.URI = u.Name, u.URIs[0].String()
		if s.kind == link.OfExchange {
			status.Source.Exchange = &s.upstreamName
		} else {
			status.Source.Queue, status.Source.ConsumerTag = s.upstreamName, u.ConsumerTag
		}
	}
	return status
}

// title is the name of the link's connections, as in RabbitMQ.
func (s *spec) title() string {
	if s.upstream == nil {
		return "Shovel " + s.name
	}
	return fmt.Sprintf("Federation link (upstream: %s, policy: %s)", s.upstream.Name, s.policy)
}
