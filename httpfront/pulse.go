package httpfront

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// pulse says how far this node's answers can be trusted, and where else to ask. RabbitMQ has no such route.
type pulse struct {
	Node     string      `json:"node"`
	Majority bool        `json:"has_majority"`
	Nodes    []pulseNode `json:"nodes"`
	// VHosts are those that the user may enter. Without a majority they are not known.
	VHosts []text.Name `json:"vhosts"`
	// OtherVHosts counts those of which a monitoring user sees only the totals.
	OtherVHosts int `json:"other_vhosts"`
}

type pulseNode struct {
	Name    string `json:"name"`
	Answers bool   `json:"answers"`
	URL     string `json:"url,omitempty"`
}

func (h clusterHandlers) getPulse(r *request) (answer, error) {
	running, view := h.stats.Nodes.Now(), h.cluster.Status()
	p := pulse{Node: namesOf(h.table).of(view.Self), Majority: view.Leased}
	for _, member := range view.Members {
		n := running[member.ID]
		p.Nodes = append(p.Nodes, pulseNode{member.Name, n != nil, urlOf(member, n)})
	}
	if p.Majority {
		p.VHosts = []text.Name{}
		for _, v := range r.vhostsOf() {
			p.VHosts = append(p.VHosts, text.Name(v.Name))
		}
		p.OtherVHosts = len(r.vhostsWatchedBy()) - len(p.VHosts)
	}
	return one(r, p)
}

// urlOf prefers HTTPS. A listener on every address is reached where the other nodes reach the member.
func urlOf(member cluster.MemberStatus, n *stats.Node) (url string) {
	if n == nil {
		return ""
	}
	for _, l := range n.Listeners {
		if l.Protocol != "https" && (l.Protocol != "http" || url != "") {
			continue
		}
		address, _ := netip.ParseAddrPort(l.Address) // It came from a socket.
		host := address.Addr().String()
		if address.Addr().IsUnspecified() {
			host, _, _ = net.SplitHostPort(member.GossipAddress)
		}
		url = l.Protocol + "://" + net.JoinHostPort(host, strconv.Itoa(int(address.Port()))) + "/"
	}
	return url
}

// awaited ends a refusal with the nodes that this one cannot reach.
func awaited(view cluster.Status) string {
	var names []string
	for _, member := range view.Members {
		if !member.Reachable && member.ID != view.Self {
			names = append(names, member.Name)
		}
	}
	if names == nil {
		return ""
	}
	return " (it waits for " + strings.Join(names, ", ") + ")"
}
