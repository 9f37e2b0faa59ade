package httpfront

import (
	"fmt"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// linkHandlers serves the state of shovels and federation links. Their definitions are parameters.
type linkHandlers struct {
	table *routing.Table
	stats *stats.Collector
}

// linkInfo is what both kinds have. Cause and the counts of a federation link are Trefoil's own.
type linkInfo struct {
	VHost     text.Name  `json:"vhost"`
	Node      string     `json:"node"`
	Type      string     `json:"type"`
	Timestamp string     `json:"timestamp"`
	Cause     link.Cause `json:"cause,omitempty"`
	Blocked   string     `json:"blocked_status"`
	Forwarded uint64     `json:"forwarded"`
	Pending   int        `json:"pending"`
}

type shovelInfo struct {
	Name text.Name `json:"name"`
	linkInfo
	State     string    `json:"state"`
	Reason    text.Name `json:"reason,omitempty"`
	Remaining any       `json:"remaining"` // a number, or "unlimited"

	SourceURI           string     `json:"src_uri,omitempty"`
	SourceProtocol      string     `json:"src_protocol,omitempty"`
	SourceAddress       text.Name  `json:"src_address,omitempty"`
	DestinationAddress  text.Name  `json:"dest_address,omitempty"`
	SourceQueue         text.Name  `json:"src_queue,omitempty"`
	SourceExchange      *text.Name `json:"src_exchange,omitempty"`
	SourceKey           *text.Name `json:"src_exchange_key,omitempty"`
	DestinationURI      string     `json:"dest_uri,omitempty"`
	DestinationProtocol string     `json:"dest_protocol,omitempty"`
	DestinationQueue    text.Name  `json:"dest_queue,omitempty"`
	DestinationExchange *text.Name `json:"dest_exchange,omitempty"`
	DestinationKey      *text.Name `json:"dest_exchange_key,omitempty"`
}

type federationInfo struct {
	ID string `json:"id"`
	linkInfo
	Status           string     `json:"status"`
	Error            text.Name  `json:"error,omitempty"`
	Upstream         text.Name  `json:"upstream"`
	URI              string     `json:"uri"`
	Exchange         text.Name  `json:"exchange,omitempty"`
	UpstreamExchange *text.Name `json:"upstream_exchange,omitempty"`
	Queue            text.Name  `json:"queue,omitempty"`
	UpstreamQueue    text.Name  `json:"upstream_queue,omitempty"`
	ConsumerTag      text.Name  `json:"consumer_tag,omitempty"`
}

// visible returns the shovels, or the federation links, in the vhosts that the request covers.
func (h linkHandlers) visible(r *request, shovels bool) []link.Status {
	return slices.DeleteFunc(slices.Clone(h.stats.Links.Now()), func(s link.Status) bool {
		return (s.Kind == link.OfShovel) != shovels || !r.covers("vhost", s.VHost) || !r.mayEnter(s.VHost)
	})
}

// describeLink also returns the link's state in RabbitMQ's words, which differ for one that is down.
func describeLink(s *link.Status, nodes nodeNames, kind, down string) (info linkInfo, state string) {
	info = linkInfo{VHost: text.Name(s.VHost), Type: kind, Cause: s.Cause, Blocked: "running", Forwarded: s.Forwarded, Pending: s.Pending}
	if s.Node != 0 {
		info.Node = nodes.of(s.Node)
	}
	if info.Timestamp = s.Since.UTC().Format(time.DateTime); s.Since.IsZero() {
		info.Timestamp = time.Now().UTC().Format(time.DateTime)
	}
	switch s.State {
	case link.Down:
		return info, down
	case link.Blocked:
		info.Blocked = "blocked"
		return info, string(link.Running)
	}
	return info, string(s.State)
}

func (h linkHandlers) listShovels(r *request) (answer, error) {
	var all []shovelInfo
	nodes := namesOf(h.table)
	for _, s := range h.visible(r, true) {
		from, to := s.Source, s.Destination
		info := shovelInfo{
			Name: text.Name(s.Name), Reason: text.Name(s.Problem), Remaining: "unlimited",
			SourceURI: from.URI, SourceProtocol: from.Protocol, SourceAddress: text.Name(from.Address), DestinationAddress: text.Name(to.Address), SourceQueue: text.Name(from.Queue),
			SourceExchange: (*text.Name)(from.Exchange), SourceKey: (*text.Name)(from.Key),
			DestinationURI: to.URI, DestinationProtocol: to.Protocol, DestinationQueue: text.Name(to.Queue),
			DestinationExchange: (*text.Name)(to.Exchange), DestinationKey: (*text.Name)(to.Key),
		}
		if info.linkInfo, info.State = describeLink(&s, nodes, "dynamic", "terminated"); s.Remaining.Set {
			info.Remaining = s.Remaining.Value
		}
		all = append(all, info)
	}
	return list(r, all)
}

// asParameter serves a shovel's own path, which RabbitMQ answers with its parameter.
func asParameter(handle handler) handler {
	return func(r *request) (answer, error) {
		r.names["component"] = topology.ShovelComponent
		return handle(r)
	}
}

func (h linkHandlers) describeFederation(r *request) (all []federationInfo) {
	nodes := namesOf(h.table)
	for _, s := range h.visible(r, false) {
		info := federationInfo{
			ID: s.ID.String(), Error: text.Name(s.Problem), Upstream: text.Name(s.Upstream), URI: s.Source.URI,
			UpstreamExchange: (*text.Name)(s.Source.Exchange), UpstreamQueue: text.Name(s.Source.Queue), ConsumerTag: text.Name(s.Source.ConsumerTag),
		}
		if info.linkInfo, info.Status = describeLink(&s, nodes, string(s.Kind), "error"); s.Kind == link.OfExchange {
			info.Exchange = text.Name(s.Name)
		} else {
			info.Queue = text.Name(s.Name)
		}
		all = append(all, info)
	}
	return all
}

func (h linkHandlers) listFederation(r *request) (answer, error) {
	return list(r, h.describeFederation(r))
}

func (h linkHandlers) listFederationDown(r *request) (answer, error) {
	return list(r, slices.DeleteFunc(h.describeFederation(r), func(info federationInfo) bool { return info.Status == string(link.Running) }))
}

func (h linkHandlers) restartShovel(r *request) (answer, error) {
	return h.restart(h.visible(r, true), func(s link.Status) bool { return s.Name == r.name("name") })
}

// restartFederation disregards the node in the path, since the link may have moved.
func (h linkHandlers) restartFederation(r *request) (answer, error) {
	return h.restart(h.visible(r, false), func(s link.Status) bool { return s.ID.String() == r.name("id") })
}

func (h linkHandlers) restart(all []link.Status, named func(link.Status) bool) (answer, error) {
	i := slices.IndexFunc(all, named)
	if i < 0 {
		return answer{}, errNotFound
	}
	if err := h.stats.RestartLink(all[i].ID); err != nil {
		return answer{}, unavailable(err.Error())
	}
	return noContent, nil
}

// namedLinks is how many links status names with their causes. It counts the rest.
const namedLinks = 5

func (s *status) examineLinks(r *request, all []link.Status) {
	const remedy = "it tries again by itself: mend the cause, or delete it. `trefoil links` lists them all"
	named, unnamed := 0, 0
	for _, l := range all {
		switch {
		case !l.Troubled():
		case named == namedLinks || !r.mayName(l.VHost):
			unnamed++
		case l.Kind == link.OfShovel:
			named++
			s.report(warning, "links_"+string(l.State), remedy, "shovel '%s' in vhost '%s' is %s: %s", l.Name, l.VHost, l.State, l.Problem)
		default:
			named++
			subject := fmt.Sprintf("the federation of %s '%s' in vhost '%s' from upstream '%s'", l.Kind, l.Name, l.VHost, l.Upstream)
			s.report(warning, "links_"+string(l.State), remedy, "%s is %s: %s", subject, l.State, l.Problem)
		}
	}
	if unnamed > 0 {
		s.report(warning, "links_troubled", "see them with `trefoil links`", "other shovels and federation links that are down or blocked: %d", unnamed)
	}
}
