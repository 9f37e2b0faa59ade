package httpfront

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/routing"
)

// clientHandlers serves connections, channels and consumers.
type clientHandlers struct {
	table *routing.Table
	stats *stats.Collector
}

// connectionDetails is how other objects refer to a connection.
type connectionDetails struct {
	Name     string `json:"name"`
	PeerHost string `json:"peer_host"`
	PeerPort uint16 `json:"peer_port"`
}

func detailsOf(c *activity.Connection) connectionDetails {
	return connectionDetails{c.Name(), hostOf(c.Peer), c.Peer.Port()}
}

// hostOf has RabbitMQ's word for the address of a connection without a socket.
func hostOf(address netip.AddrPort) string {
	if !address.IsValid() {
		return "unknown"
	}
	return address.Addr().String()
}

type connectionInfo struct {
	connectionDetails
	Host        string    `json:"host"`
	Port        uint16    `json:"port"`
	Node        string    `json:"node"`
	User        text.Name `json:"user"`
	VHost       text.Name `json:"vhost"`
	State       string    `json:"state"`
	Type        string    `json:"type"`
	Protocol    string    `json:"protocol"`
	Mechanism   string    `json:"auth_mechanism"`
	ConnectedAt int64     `json:"connected_at"`
	Channels    int       `json:"channels"`
	ChannelMax  int       `json:"channel_max"`
	FrameMax    int       `json:"frame_max"`
	Heartbeat   int       `json:"timeout"`
	Properties  table     `json:"client_properties"`
	ClientName  string    `json:"user_provided_name,omitempty"`
	OldPassword bool      `json:"old_password,omitempty"`

	TLS         bool    `json:"ssl"`
	TLSProtocol *string `json:"ssl_protocol"`
	TLSCipher   *string `json:"ssl_cipher"`
	Subject     *string `json:"peer_cert_subject"`
	Issuer      *string `json:"peer_cert_issuer"`

	Received        uint64  `json:"recv_oct"`
	ReceivedDetails details `json:"recv_oct_details"`
	Sent            uint64  `json:"send_oct"`
	SentDetails     details `json:"send_oct_details"`
}

// clientView describes connections and channels at one moment.
type clientView struct {
	stats.Trend[stats.Clients]
	meter meter
	nodes nodeNames
}

func (h clientHandlers) viewClients(r *request) clientView {
	trend := h.stats.Clients.Trend()
	return clientView{trend, r.meter(trend.Span), namesOf(h.table)}
}

// earlier returns the connection as it was. One that is newer than that had done nothing.
func (v *clientView) earlier(c *activity.Connection) *activity.Connection {
	if before := v.Before[c.Owner]; before != nil {
		return before
	}
	if c.ConnectedAt.Before(v.From) {
		return c // Its node did not answer then, so no rate is known.
	}
	return new(activity.Connection)
}

func (v *clientView) describe(connections ...*activity.Connection) (all []connectionInfo) {
	for _, c := range connections {
		info := connectionInfo{
			connectionDetails: detailsOf(c), Host: hostOf(c.Local), Port: c.Local.Port(),
			Node: v.nodes.of(c.Owner.Sender.Node), User: text.Name(c.User), VHost: text.Name(c.VHost),
			State: stateOf(c), Type: "network", Protocol: cmp.Or(c.Protocol, "AMQP 0-9-1"), Mechanism: c.Mechanism, ConnectedAt: c.ConnectedAt.UnixMilli(),
			Channels: len(c.Channels), ChannelMax: c.ChannelMax, FrameMax: c.FrameMax, Heartbeat: int(c.Heartbeat.Seconds()),
			Properties: jsondoc.FromTable(decodeFields(c.Properties)), OldPassword: c.OldPassword,
		}
		if c.Direct() {
			info.Type = "direct"
		}
		info.ClientName = c.ClientName()
		if tls := c.TLS; tls != nil {
			info.TLS, info.TLSProtocol, info.TLSCipher, info.Subject, info.Issuer = true, &tls.Protocol, &tls.Cipher, &tls.Subject, &tls.Issuer
		}
		before := v.earlier(c)
		info.Received, info.ReceivedDetails = v.meter.counter(c.BytesReceived, before.BytesReceived)
		info.Sent, info.SentDetails = v.meter.counter(c.BytesSent, before.BytesSent)
		all = append(all, info)
	}
	return all
}

func stateOf(c *activity.Connection) string {
	if c.Blocked {
		return "blocked"
	}
	return "running"
}

// selectConnections returns connections by vhost and name.
func selectConnections(clients stats.Clients, wanted func(*activity.Connection) bool) (selected []*activity.Connection) {
	for _, c := range clients {
		if wanted(c) {
			selected = append(selected, c)
		}
	}
	slices.SortFunc(selected, func(a, b *activity.Connection) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), a.Peer.Compare(b.Peer), a.Local.Compare(b.Local), cmp.Compare(a.Name(), b.Name()))
	})
	return selected
}

// visibleConnections are those in the path's vhost and of the path's user, where it has them.
// Without the monitoring role, users see only their own.
func visibleConnections(r *request, clients stats.Clients) []*activity.Connection {
	return selectConnections(clients, func(c *activity.Connection) bool {
		return r.mayActFor(c.User, auth.Monitoring) && r.covers("vhost", c.VHost) && r.covers("user", c.User)
	})
}

// covers reports whether the path lacks the placeholder or has this name for it.
func (r *request) covers(placeholder, name string) bool {
	wanted, named := r.names[placeholder]
	return !named || wanted == name
}

// findConnection refuses another user's connection unless the request has the role.
func findConnection(r *request, clients stats.Clients, name string, role auth.Role) (*activity.Connection, error) {
	found := selectConnections(clients, func(c *activity.Connection) bool { return c.Name() == name })
	if len(found) == 0 {
		return nil, errNotFound
	}
	if !r.mayActFor(found[0].User, role) {
		return nil, errOthers
	}
	return found[0], nil
}

func (h clientHandlers) listConnections(r *request) (answer, error) {
	view := h.viewClients(r)
	return list(r, view.describe(visibleConnections(r, view.Now)...))
}

func (h clientHandlers) listConnectionsOfUser(r *request) (answer, error) {
	if !r.mayActFor(r.name("user"), auth.Monitoring) {
		return answer{}, errOthers
	}
	return h.listConnections(r)
}

func (h clientHandlers) getConnection(r *request) (answer, error) {
	view := h.viewClients(r)
	c, err := findConnection(r, view.Now, r.name("connection"), auth.Monitoring)
	if err != nil {
		return answer{}, err
	}
	return first(r, view.describe(c))
}

func (h clientHandlers) closeConnection(r *request) (answer, error) {
	c, err := findConnection(r, h.stats.Clients.Now(), r.name("connection"), auth.Administrator)
	if err != nil {
		return answer{}, err
	}
	return h.closeSelected(r, activity.Selection{Owner: c.Owner})
}

func (h clientHandlers) closeConnectionsOfUser(r *request) (answer, error) {
	user := r.name("user")
	if !r.mayActFor(user, auth.Administrator) {
		return answer{}, errOthers
	}
	if user == "" { // As a selection it would mean everyone.
		return answer{}, errNotFound
	}
	return h.closeSelected(r, activity.Selection{User: user})
}

func (h clientHandlers) closeSelected(r *request, selection activity.Selection) (answer, error) {
	reason := cmp.Or(r.Header.Get("X-Reason"), "Closed via management plugin")
	if err := checkShort("X-Reason", reason); err != nil {
		return answer{}, err
	}
	if err := h.stats.CloseConnections(selection, reason); err != nil {
		return answer{}, unavailable(err.Error())
	}
	r.broker.Emit(r.actor(), event.Event{Kind: event.ConnectionsForced, Name: cmp.Or(selection.User, r.name("connection")), Details: amqp.Table{"reason": reason}})
	return noContent, nil
}
