package httpfront

import (
	"cmp"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type consumerInfo struct {
	Tag         text.Name      `json:"consumer_tag"`
	Queue       queueName      `json:"queue"`
	Channel     channelDetails `json:"channel_details"`
	AckRequired bool           `json:"ack_required"`
	Exclusive   bool           `json:"exclusive"`
	Prefetch    int            `json:"prefetch_count"`
	Timeout     int64          `json:"consumer_timeout"`
	Arguments   table          `json:"arguments"`
	Active      bool           `json:"active"`
	Status      string         `json:"activity_status"`

	// RabbitMQ has none of these.
	Client         text.Name `json:"client_name,omitempty"`
	Unacknowledged int       `json:"messages_unacknowledged"`
	HeldFor        *int64    `json:"oldest_unacknowledged_ms,omitempty"`
	Ack            uint64    `json:"ack"`
	AckDetails     details   `json:"ack_details"`
	*readingInfo

	id queue.Consumer
}

// waiting is the status of a single active consumer whose turn has not come.
const waiting = "waiting"

type queueName struct {
	Name  text.Name `json:"name"`
	VHost text.Name `json:"vhost"`
}

type channelDetails struct {
	Name       string    `json:"name"`
	Number     uint16    `json:"number"`
	Connection string    `json:"connection_name"`
	Node       string    `json:"node"`
	User       text.Name `json:"user"`
	PeerHost   string    `json:"peer_host"`
	PeerPort   uint16    `json:"peer_port"`
}

func (h clientHandlers) listConsumers(r *request) (answer, error) {
	return list(r, h.consumers(h.viewClients(r), func(q *topology.Queue) bool {
		return r.covers("vhost", q.VHost) && (r.has(auth.Monitoring) || r.mayEnter(q.VHost))
	}))
}

// consumers describes the consumers of the wanted queues.
func (h clientHandlers) consumers(view clientView, wanted func(*topology.Queue) bool) []consumerInfo {
	all := []consumerInfo{}
	queues := sync.OnceValue(h.stats.Queues.Now)
	status := func(q *topology.Queue, consumer queue.Consumer) string {
		switch {
		case !q.Behaviour.Settings.SingleActiveConsumer:
			return "up"
		case queues().Of(q).Active == consumer:
			return "single_active"
		default:
			return waiting
		}
	}
	for _, c := range selectConnections(view.Now, func(c *activity.Connection) bool { return len(c.Channels) > 0 }) {
		for _, ch := range c.Channels {
			for _, consumer := range ch.Consumers {
				if q := h.table.QueueByID(consumer.Queue); q != nil && wanted(q) {
					id := queue.Consumer{Sender: c.Owner.Sender, ID: consumer.ID}
					info := describeConsumer(consumer, id, q, status(q, id), channelDetails{
						Name: channelName(c, ch.Number), Number: ch.Number, Connection: c.Name(), Node: view.nodes.of(c.Owner.Sender.Node),
						User: text.Name(c.User), PeerHost: hostOf(c.Peer), PeerPort: c.Peer.Port(),
					})
					info.Client = text.Name(c.ClientName())
					info.Ack, info.AckDetails = view.meter.counter(consumer.Holding.Acknowledged, acksOf(view.earlier(c), ch.Number, consumer))
					if consumer.Reading != nil {
						info.describeReading(consumer.Reading, new(queues().Of(q).Counts))
					}
					all = append(all, info)
				}
			}
		}
	}
	return all
}

func describeConsumer(c activity.Consumer, id queue.Consumer, q *topology.Queue, status string, channel channelDetails) consumerInfo {
	var heldFor *int64
	if c.Holding.Unacknowledged > 0 {
		heldFor = new(c.Holding.Longest.Milliseconds())
	}
	return consumerInfo{
		Unacknowledged: c.Holding.Unacknowledged, HeldFor: heldFor,
		Tag: text.Name(c.Tag), Queue: queueName{text.Name(q.Name), text.Name(q.VHost)}, Channel: channel,
		AckRequired: !c.NoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch, Timeout: c.Timeout.Milliseconds(),
		Arguments: jsondoc.FromTable(decodeFields(c.Arguments)), Active: status != waiting, Status: status, id: id,
	}
}

// acksOf finds a consumer in an earlier view of its connection. Both lists are sorted.
func acksOf(c *activity.Connection, channel uint16, consumer activity.Consumer) uint64 {
	at, found := slices.BinarySearchFunc(c.Channels, channel, func(ch activity.Channel, n uint16) int { return cmp.Compare(ch.Number, n) })
	if !found {
		return 0
	}
	then := c.Channels[at].Consumers
	at, found = slices.BinarySearchFunc(then, consumer.Tag, func(other activity.Consumer, tag string) int { return cmp.Compare(other.Tag, tag) })
	if !found || then[at].ID != consumer.ID {
		return 0
	}
	return then[at].Holding.Acknowledged
}
