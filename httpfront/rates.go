package httpfront

import (
	"math"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// details is how fast the field of the same name changes, per second.
type details struct {
	Rate        float64  `json:"rate"`
	Samples     []sample `json:"samples,omitempty"`
	Average     *float64 `json:"avg,omitempty"`
	AverageRate *float64 `json:"avg_rate,omitempty"`
}

type sample struct {
	Sample    uint64 `json:"sample"`
	Timestamp int64  `json:"timestamp"`
}

// meter makes details. A request for the samples of a figure that has no history gets the two behind its rate.
type meter struct {
	stats.Span
	sampling       sampling
	lengths, rates []history.Sample
}

func (r *request) meter(span stats.Span) meter { return meter{Span: span, sampling: r.sampling} }

func (m meter) gauge(now, before uint64) (uint64, details) {
	d := details{Rate: math.Round(m.Slope(now, before)*10) / 10}
	if m.sampling != (sampling{}) {
		d.Samples = []sample{{now, m.To.UnixMilli()}, {before, m.From.UnixMilli()}}
		d.average()
	}
	return now, d
}

// counter is gauge for a value that falls only when it starts anew.
func (m meter) counter(now, before uint64) (uint64, details) { return m.gauge(now, min(now, before)) }

// flowStats are the message statistics that queues and channels share.
type flowStats struct {
	Publish           uint64  `json:"publish"`
	PublishDetails    details `json:"publish_details"`
	DeliverGet        uint64  `json:"deliver_get"`
	DeliverGetDetails details `json:"deliver_get_details"`
	Redeliver         uint64  `json:"redeliver"`
	RedeliverDetails  details `json:"redeliver_details"`
	Ack               uint64  `json:"ack"`
	AckDetails        details `json:"ack_details"`
}

func (m meter) flow(now, before *queue.Counts) (s flowStats) {
	s.Publish, s.PublishDetails = m.counter(now.Published, before.Published)
	s.DeliverGet, s.DeliverGetDetails = m.counter(now.Delivered, before.Delivered)
	s.Redeliver, s.RedeliverDetails = m.counter(now.Redelivered, before.Redelivered)
	s.Ack, s.AckDetails = m.counter(now.Acknowledged, before.Acknowledged)
	m.recallFlow(&s)
	return s
}

type trafficStats struct {
	flowStats
	Confirm                 uint64  `json:"confirm"`
	ConfirmDetails          details `json:"confirm_details"`
	ReturnUnroutable        uint64  `json:"return_unroutable"`
	ReturnUnroutableDetails details `json:"return_unroutable_details"`
	DropUnroutable          uint64  `json:"drop_unroutable"`
	DropUnroutableDetails   details `json:"drop_unroutable_details"`
	Deliver                 uint64  `json:"deliver"`
	DeliverDetails          details `json:"deliver_details"`
	DeliverNoAck            uint64  `json:"deliver_no_ack"`
	DeliverNoAckDetails     details `json:"deliver_no_ack_details"`
	Get                     uint64  `json:"get"`
	GetDetails              details `json:"get_details"`
	GetNoAck                uint64  `json:"get_no_ack"`
	GetNoAckDetails         details `json:"get_no_ack_details"`
	GetEmpty                uint64  `json:"get_empty"`
	GetEmptyDetails         details `json:"get_empty_details"`
}

func (m meter) traffic(now, before *activity.Traffic) (s trafficStats) {
	count := func(events ...activity.Event) (uint64, details) {
		return m.counter(now.Sum(events...), before.Sum(events...))
	}
	s.Publish, s.PublishDetails = count(activity.Published)
	s.DeliverGet, s.DeliverGetDetails = count(activity.Deliveries...)
	s.Redeliver, s.RedeliverDetails = count(activity.Redelivered)
	s.Ack, s.AckDetails = count(activity.Acknowledged)
	s.Confirm, s.ConfirmDetails = count(activity.Confirmed)
	s.ReturnUnroutable, s.ReturnUnroutableDetails = count(activity.Returned)
	s.DropUnroutable, s.DropUnroutableDetails = count(activity.Dropped)
	s.Deliver, s.DeliverDetails = count(activity.Delivered)
	s.DeliverNoAck, s.DeliverNoAckDetails = count(activity.DeliveredNoAck)
	s.Get, s.GetDetails = count(activity.Got)
	s.GetNoAck, s.GetNoAckDetails = count(activity.GotNoAck)
	s.GetEmpty, s.GetEmptyDetails = count(activity.GotNothing)
	m.recallFlow(&s.flowStats)
	return s
}

// depth is how many messages some queues hold.
type depth struct {
	Messages              uint64  `json:"messages"`
	MessagesDetails       details `json:"messages_details"`
	Ready                 uint64  `json:"messages_ready"`
	ReadyDetails          details `json:"messages_ready_details"`
	Unacknowledged        uint64  `json:"messages_unacknowledged"`
	UnacknowledgedDetails details `json:"messages_unacknowledged_details"`
}

func (m meter) depth(now, before *queue.Counts) (d depth) {
	d.Messages, d.MessagesDetails = m.gauge(now.Messages(), before.Messages())
	d.Ready, d.ReadyDetails = m.gauge(now.Ready, before.Ready)
	d.Unacknowledged, d.UnacknowledgedDetails = m.gauge(now.Unacknowledged, before.Unacknowledged)
	m.recallDepth(&d)
	return d
}
