package httpfront

import (
	"sync"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/stats"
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
	return list(r, h.consumers(h.stats.Clients.Now(), func(q *topology.Queue) bool {
		return r.covers("vhost", q.VHost) && (r.has(auth.Monitoring) || r.mayEnter(q.VHost))
	}))
}

// consumers describes the consumers of the wanted queues.
func (h clientHandlers) consumers(clients stats.Clients, wanted func(*topology.Queue) bool) []consumerInfo {
	all, nodes := []consumerInfo{}, namesOf(h.table)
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
	for _, c := range selectConnections(clients, func(c *activity.Connection) bool { return len(c.Channels) > 0 }) {
		for _, ch := range c.Channels {
			for _, consumer := range ch.Consumers {
				if q := h.table.QueueByID(consumer.Queue); q != nil && wanted(q) {
					id := queue.Consumer{Sender: c.Owner.Sender, ID: consumer.ID}
					all = append(all, describeConsumer(consumer, id, q, status(q, id), channelDetails{
						Name: channelName(c, ch.Number), Number: ch.Number, Connection: c.Name(), Node: nodes.of(c.Owner.Sender.Node),
						User: text.Name(c.User), PeerHost: hostOf(c.Peer), PeerPort: c.Peer.Port(),
					}))
				}
			}
		}
	}
	return all
}

func describeConsumer(c activity.Consumer, id queue.Consumer, q *topology.Queue, status string, channel channelDetails) consumerInfo {
	return consumerInfo{
		Tag: text.Name(c.Tag), Queue: queueName{text.Name(q.Name), text.Name(q.VHost)}, Channel: channel,
		AckRequired: !c.NoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch, Timeout: c.Timeout.Milliseconds(),
		Arguments: jsondoc.FromTable(decodeFields(c.Arguments)), Active: status != waiting, Status: status, id: id,
	}
}
