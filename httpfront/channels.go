package httpfront

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/text"
)

type channelInfo struct {
	Name                 string            `json:"name"`
	Number               uint16            `json:"number"`
	Connection           connectionDetails `json:"connection_details"`
	Node                 string            `json:"node"`
	User                 text.Name         `json:"user"`
	VHost                text.Name         `json:"vhost"`
	State                string            `json:"state"`
	Confirm              bool              `json:"confirm"`
	Transactional        bool              `json:"transactional"`
	Consumers            int               `json:"consumer_count"`
	Prefetch             int               `json:"prefetch_count"`
	GlobalPrefetch       int               `json:"global_prefetch_count"`
	Unacknowledged       int               `json:"messages_unacknowledged"`
	Unconfirmed          int               `json:"messages_unconfirmed"`
	UncommittedPublishes int               `json:"messages_uncommitted"`
	UncommittedAcks      int               `json:"acks_uncommitted"`
	Stats                trafficStats      `json:"message_stats"`
}

func channelName(c *activity.Connection, number uint16) string {
	return fmt.Sprintf("%s (%d)", c.Name(), number)
}

func (v *clientView) describeChannels(connections ...*activity.Connection) (all []channelInfo) {
	for _, c := range connections {
		earlier := v.earlier(c).Channels
		for _, ch := range c.Channels {
			var before activity.Traffic
			byNumber := func(other activity.Channel, number uint16) int { return cmp.Compare(other.Number, number) }
			if i, found := slices.BinarySearchFunc(earlier, ch.Number, byNumber); found {
				before = earlier[i].Traffic
			}
			all = append(all, channelInfo{
				Name: channelName(c, ch.Number), Number: ch.Number, Connection: detailsOf(c),
				Node: v.nodes.of(c.Owner.Sender.Node), User: text.Name(c.User), VHost: text.Name(c.VHost), State: stateOf(c),
				Confirm: ch.Confirms, Transactional: ch.Transactional, Consumers: len(ch.Consumers),
				Prefetch: ch.Prefetch, GlobalPrefetch: ch.GlobalPrefetch, Unacknowledged: ch.Unacknowledged, Unconfirmed: ch.Unconfirmed,
				UncommittedPublishes: ch.UncommittedPublishes, UncommittedAcks: ch.UncommittedAcks,
				Stats: v.meter.traffic(&ch.Traffic, &before),
			})
		}
	}
	return all
}

func (h clientHandlers) listChannels(r *request) (answer, error) {
	view := h.viewClients(r)
	return list(r, view.describeChannels(visibleConnections(r, view.Now)...))
}

func (h clientHandlers) listChannelsOfConnection(r *request) (answer, error) {
	view := h.viewClients(r)
	c, err := findConnection(r, view.Now, r.name("connection"), auth.Monitoring)
	if err != nil {
		return answer{}, err
	}
	return list(r, view.describeChannels(c))
}

func (h clientHandlers) getChannel(r *request) (answer, error) {
	view, name := h.viewClients(r), r.name("channel")
	connection, _, _ := strings.Cut(name, " (")
	c, err := findConnection(r, view.Now, connection, auth.Monitoring)
	if err != nil {
		return answer{}, err
	}
	return first(r, slices.DeleteFunc(view.describeChannels(c), func(ch channelInfo) bool { return ch.Name != name }))
}
